"""Readers of what a chip, or a dump of ours, leaves on disk."""
