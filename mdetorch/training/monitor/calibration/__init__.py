"""Fits the parts of a scorer that gradient descent does not train: memory banks, thresholds and class statistics."""
