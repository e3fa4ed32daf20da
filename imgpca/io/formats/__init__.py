"""One module for each format, which `io.registry` lists and loads when it is first needed.

A module has
- `open_sections(location, request)`: a `Picture` for each array in the file. Its pixels may be
  any lazy array that a tuple of slices reads; a module that decodes at once checks the limit.
- `count_pixels(path)`, if it decodes at once: the size from the header.
- `write(file, sources)`, unless it is read-only: returns a `Note` on each loss. A format that is
  a folder gets an empty one. Each source has been fitted to the module's `CAPABILITIES`.
  With `has_quality` there, it also takes `quality=`.
- `obstacle(source)`, if it holds arrays but not all: what does not fit, or None.
- `other_contents(folder, sources)`, if its folders may hold more than an image: the names of that.
- `needs_other_files(location)`, if a file may refer to others, so that its copy would lack data.
- `detach_copy(file)`, if a file can name itself: takes the source's name out of a copy.
- `header_files(sources)`, if it has such: their contents, by the patterns of their names.

A format with a `Header` also has a module in `harmless`, or else stripping drops all of that.
"""
