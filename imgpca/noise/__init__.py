"""The noise model, its blind estimation, and variance stabilisation."""
