"""Reading the traces of two launches, and finding where they part."""
