"""`make bench`: our ops beside their peers and their rooflines, on real data."""
