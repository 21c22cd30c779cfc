"""The types of live audio source, one per module."""
