"""What an image is: its axes, pixels and metadata, and its samples for a PCA."""
