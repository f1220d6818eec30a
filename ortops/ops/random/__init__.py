"""Random operators and their generator."""
