"""Named arrays: their shapes, their nesting, their memory, and their conversion to and from tensors."""
