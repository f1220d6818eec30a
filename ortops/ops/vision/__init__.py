"""Detection operators."""
