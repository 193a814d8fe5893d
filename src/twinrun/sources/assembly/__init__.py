"""From the tensors of each file to one collection with unique names."""
