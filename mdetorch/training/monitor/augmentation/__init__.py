"""Data augmentation on band powers: mixing, synthetic anomalies and channel effects."""
