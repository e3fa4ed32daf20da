"""What a region keeps of each format's header. `io.cropping` calls on them.

A module is named as its format's is. Its `cropped_parts(header, box)` returns the parts for that
box of the array. They place it where it lay, and hold no pixels from around it.
"""
