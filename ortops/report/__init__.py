"""Results as tables, JSON, CSV and plots."""
