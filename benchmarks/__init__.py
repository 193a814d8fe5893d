"""Speed, memory and accuracy targets. Run one with `python -m benchmarks.NAME`."""
