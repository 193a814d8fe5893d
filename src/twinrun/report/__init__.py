"""The report: what was measured and judged, in types that know nothing of formatting."""
