"""Exponential backoff between retries."""

MIN_DELAY_SECONDS = 0.5
MAX_DELAY_SECONDS = 30.0


def compute_next_delay(delay: float) -> float:
    """Return the delay that follows `delay` seconds. Pass 0 after a success."""
    return min(max(2 * delay, MIN_DELAY_SECONDS), MAX_DELAY_SECONDS)
