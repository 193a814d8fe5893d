"""The public functions. Each gathers its arguments and calls one check."""
