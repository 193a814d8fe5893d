"""From stored bytes to logical values, block by block."""
