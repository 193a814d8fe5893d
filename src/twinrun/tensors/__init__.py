"""Tensors, their element types, and the blocks that they are read in."""
