"""Training data for a monitor: cached features, targets, crops and the validation split."""
