"""Accuracy and speed benchmarks of mdetorch. Run `python -m benchmarks --help` in the repository root."""


class BenchmarkError(Exception):
    """Invalid arguments or data. The command prints the message without a traceback."""
