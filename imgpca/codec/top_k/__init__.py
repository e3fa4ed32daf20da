"""The textbook coder: the scores of one PCA, the image's own or a stored model's."""
