"""Maps: giving one side's rows the names, shards and axes of the other's, before pairing."""
