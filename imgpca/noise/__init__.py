"""What the noise in an image is like, and how to make it white with unit variance."""
