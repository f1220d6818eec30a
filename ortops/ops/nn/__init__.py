"""Norms, activations and layers."""
