"""Checks of a monitor's training data: duplicates, pieces of one recording, signal defects and outliers."""
