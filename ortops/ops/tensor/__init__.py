"""Rearranging tensors."""
