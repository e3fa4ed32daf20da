"""The block coder: planes cut by a quadtree, each block in the PCA basis of one of many classes."""
