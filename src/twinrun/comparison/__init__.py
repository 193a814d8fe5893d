"""Two collections in, one report out: pair, measure, judge."""
