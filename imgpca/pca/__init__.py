"""Principal component analysis of a matrix with one sample a row. It knows no images."""
