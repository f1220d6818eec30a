"""Boxes and detection."""
