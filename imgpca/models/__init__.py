"""A PCA together with the vectorization that it was fitted on."""
