"""`make bench`: our ops beside their peers and their floors, on real data."""
