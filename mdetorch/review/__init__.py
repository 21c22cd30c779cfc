"""The review page: a local web server, and the logic behind each of its views. Start at `session.py`."""
