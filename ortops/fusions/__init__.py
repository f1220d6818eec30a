"""Passes that join several nodes for speed. Only the `auto` backend has them."""
