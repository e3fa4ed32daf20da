"""The denoisers. They take and give arrays of frames x height x width x channels."""
