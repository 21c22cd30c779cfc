"""Training and fine-tuning the clip classifier."""
