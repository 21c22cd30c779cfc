"""The `reason` and frequency band of an anomalous event, from a comparison of its audio with normal audio.

Explanations are computed after detection and never change a score or an event's times. This package reads no files.
"""
