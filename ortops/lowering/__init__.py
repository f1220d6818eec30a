"""Rewriting dialect nodes, and `lower`, which leaves only standard ones."""
