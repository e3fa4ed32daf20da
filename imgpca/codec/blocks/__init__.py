"""The block coder: a quadtree of intra-predicted blocks, each in the PCA basis of its class."""
