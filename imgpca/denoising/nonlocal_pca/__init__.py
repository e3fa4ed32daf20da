"""Adaptive PCA: each group of similar patches is filtered in its own principal components.

Below `pyramid`, everything works on float32 planes whose noise is white with variance 1.
"""
