"""Folding columns into images."""
