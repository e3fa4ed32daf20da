"""The `.ipca` format. docs/format.md specifies it."""
