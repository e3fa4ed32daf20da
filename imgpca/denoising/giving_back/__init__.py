"""The last step of adaptive PCA: test what was removed, and give back what is not noise."""
