"""The public functions. Each checks its options, opens its input, and calls the job's plan."""
