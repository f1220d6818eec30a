"""Norms, activations and attention."""
