"""Operators that rearrange tensors."""
