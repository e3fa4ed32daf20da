"""TIFF, through tifffile. Reading and writing both go by runs of frames."""
