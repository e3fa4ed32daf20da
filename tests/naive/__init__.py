"""A slow decoder that follows docs/format.md and docs/format-streams.md, and shares no code."""
