"""Localization of the events behind weak and point labels, which runs before supervised training."""
