"""One way through for every input: cut a source into chunks, map a plan over them, and merge.

The grid depends on the shape and the options alone, so every route gives the same pixels.
"""
