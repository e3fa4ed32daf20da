"""The public functions: they take any input, check it once, do the job and report."""
