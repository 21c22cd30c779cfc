"""`mdetorch review`: serves the review page on the loopback interface."""

import os
import socket
import webbrowser
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from threading import Thread
from typing import NoReturn

from mdetorch.cli.console import print_message
from mdetorch.cli.models import load_monitor
from mdetorch.errors import UserError
from mdetorch.io.options import DataOptions
from mdetorch.review.retraining import RetrainingManager
from mdetorch.review.session import Session

UNSUPPORTED_OVERRIDES = ("init=", "task=", "data.labels=")


def run_command(arguments: Namespace) -> NoReturn:
    """Serve the page until Ctrl-C, and then exit the process."""
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise UserError("review requires the `review` extra. In mdetorch's clone, run: pip install '.[review]'")
    import uvicorn

    from mdetorch.review.access import LOOPBACK, AccessMiddleware
    from mdetorch.review.server import create_app

    options = _load_data_options(arguments.settings)
    monitor = load_monitor(arguments) if arguments.model else None
    session = Session(arguments.audio, options, monitor.labels if monitor else [])
    retraining = RetrainingManager(
        session.audio_path,
        base_model=arguments.model,
        needs_background=monitor is None or monitor.network is None,
        runs_directory=arguments.runs,
        overrides=arguments.settings,
    )
    try:
        server_socket = socket.create_server((LOOPBACK, arguments.port))
    except (OSError, OverflowError) as error:
        raise UserError(f"--port {arguments.port} cannot be used: {error}. Choose another port, or omit it.") from error
    _, port = server_socket.getsockname()
    app = AccessMiddleware(create_app(session, retraining), port)
    print(app.url, flush=True)
    for message in session.label_store.skipped_messages:
        print_message(message)
    print_message("Each decision is saved immediately. Press Ctrl-C to stop the server.")
    if monitor:
        session.start_detection(monitor, arguments.model)
    if not arguments.no_browser:
        Thread(target=webbrowser.open, args=(app.launch_url,), daemon=True).start()
    config = uvicorn.Config(app, lifespan="off", ws="none", proxy_headers=False, log_level="warning")
    with server_socket, suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([server_socket])
    retraining.cancel_training()
    os._exit(0)  # everything is saved, and interpreter shutdown would abort on a thread that is inside torch


def _load_data_options(overrides: list[str]) -> DataOptions:
    if not overrides:
        return DataOptions()
    from mdetorch.training.composition import load_run_config

    for override in overrides:
        if "=" not in override or override.startswith(UNSUPPORTED_OVERRIDES):
            raise UserError(
                "review takes one AUDIO path that contains its labels, --model, and settings such as seed=1; "
                f"not {override!r}."
            )
    return load_run_config(overrides).data
