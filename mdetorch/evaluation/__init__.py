"""Metrics of monitors and classifiers, as defined in docs/evaluation.md.

This package writes no files and formats nothing for display; `mdetorch.reports` does that.
"""
