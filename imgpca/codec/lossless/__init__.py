"""Exact coding of values, and the coder that rounds to levels first."""
