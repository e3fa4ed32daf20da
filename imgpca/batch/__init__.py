"""Runs over files and folders."""
