"""Measuring two tensors against each other. Nothing here knows pass from fail."""
