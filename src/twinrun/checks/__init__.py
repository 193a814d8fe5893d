"""The questions twinrun answers. Each makes collections of tensors and has them compared."""
