"""From the bytes of one file to tensors."""
