"""The file that `--report` writes: JSON, CSV or a page."""
