"""Quantisation, and the integer layers of deploy models."""
