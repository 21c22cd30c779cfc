"""Sending records and metrics to other systems. Each protocol needs a library from the `alerts` extra."""
