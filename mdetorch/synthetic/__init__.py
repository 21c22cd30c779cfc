"""Seeded synthetic versions of the two papers' data sets, for the demo and the tests."""
