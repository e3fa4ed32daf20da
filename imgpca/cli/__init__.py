"""The `imgpca` command: it parses, calls and prints."""
