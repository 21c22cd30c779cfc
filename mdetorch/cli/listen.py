"""`mdetorch listen`: run monitors on live inputs as a service."""

import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from mdetorch.cli.console import EXIT_USER_ERROR, print_message
from mdetorch.cli.listen_config import load_listen_config
from mdetorch.cli.listen_inputs import create_inputs
from mdetorch.errors import UserError
from mdetorch.live.alerts.outbox import Outbox
from mdetorch.live.clips import ClipDirectory
from mdetorch.live.record_log import RecordLog
from mdetorch.live.reporter import Reporter
from mdetorch.live.service import Service

EXIT_INPUT_LOST = 1
DEFAULT_METRICS_HOST = "127.0.0.1"
ALERT_FLUSH_TIMEOUT_SECONDS = 5.0


def run_command(arguments: Namespace) -> int:
    """Run the service until a signal or the end of all inputs, and return the exit status."""
    torch.set_num_threads(1)  # on chunks this small, more threads only busy-wait
    options, input_options = load_listen_config(arguments)
    reporter = Reporter(RecordLog(sys.stdout.fileno()), _print_warning, options.alert_on)
    clip_directory = options.clips and ClipDirectory(options.clips, options.clips_mb * 1e6)
    service = Service(create_inputs(input_options, reporter, clip_directory))
    _check_alert_labels(options.alert_on or [], service)
    startup_messages = _describe_inputs(service, input_options)
    reporter.on_failure = service.stop
    with _handle_stop_signals(service.stop), ExitStack() as stack:
        has_failed = True
        stack.callback(lambda: _close_outboxes(reporter.outboxes, has_failed))
        startup_messages += _open_receivers(options, service, reporter, stack)
        for message in startup_messages:
            print_message(message)
        service.run(options.heartbeat)
        has_failed = bool(reporter.failure or service.failures)
    if reporter.failure:
        raise reporter.failure
    return _report_failures(service)


def _check_alert_labels(alert_labels: list[str], service: Service) -> None:
    labels = dict.fromkeys(label for live_input in service.inputs for label in live_input.monitor.labels)
    for label in alert_labels:
        if label not in labels:
            raise UserError(f"No model has a class {label!r} to alert on. The labels are {', '.join(labels)}.")


def _describe_inputs(service: Service, input_options: list[Namespace]) -> list[str]:
    names_without_rate = {options.name for options in input_options if options.rate is None}
    messages = []
    is_rate_assumed = False
    for reader, inputs in service.inputs_by_reader.items():
        source = reader.source
        rate_text = f" at {source.sample_rate} Hz" if source.sample_rate else ""
        for live_input in inputs:
            name_text = f" as {live_input.name}" if live_input.name else ""
            delay = live_input.monitor.stream(source.sample_rate).delay
            messages.append(f"Listening to {source.name}{name_text}{rate_text}, with a delay of {delay:.2f} s.")
            is_rate_assumed |= source.has_unverified_rate and live_input.name in names_without_rate
    if is_rate_assumed:
        messages.append("For a pipe, the model's sample rate was assumed. If the pipe has another, give --rate.")
    return messages


def _open_receivers(options: Namespace, service: Service, reporter: Reporter, stack: ExitStack) -> list[str]:
    """Add the outboxes to `reporter`, serve metrics until `stack` is closed, and return the startup messages."""
    messages = []
    try:
        if options.webhook is not None:
            from mdetorch.live.alerts.webhook import WebhookOutbox

            reporter.outboxes.append(WebhookOutbox(options.webhook, _print_warning))
        if options.metrics_port is not None:
            from mdetorch.live.alerts.metrics import MetricsCollector

            host = options.metrics_host or DEFAULT_METRICS_HOST
            collector = MetricsCollector(service.inputs, reporter.outboxes, reporter.log)
            port = stack.enter_context(collector.serve_http(host, options.metrics_port))
            messages.append(f"Metrics are at http://{host}:{port}/metrics")
        if options.mqtt is not None:
            from mdetorch.live.alerts.mqtt import MqttOutbox

            reporter.outboxes.append(MqttOutbox(options.mqtt, _print_warning))
    except ModuleNotFoundError as error:
        raise UserError(f"Alerts need an extra ({error}). In the clone, run `pip install '.[alerts]'`.") from error
    return messages


def _close_outboxes(outboxes: list[Outbox], has_failed: bool) -> None:
    deadline = time.monotonic() + ALERT_FLUSH_TIMEOUT_SECONDS
    for outbox in outboxes:
        outbox.close(deadline - time.monotonic(), has_failed)


def _report_failures(service: Service) -> int:
    """Print each failure that ended a source, and return the exit status."""
    status = 0
    for reader, loss in service.failures.items():
        message = loss.error or f"{reader.source.name} has sent no audio for {reader.source.timeout:g} s."
        print_message(f"mdetorch: {message}")
        status = max(status, EXIT_USER_ERROR if loss.reason == "invalid" else EXIT_INPUT_LOST)
    return status


@contextmanager
def _handle_stop_signals(handler: Callable[..., None]) -> Iterator[None]:
    previous_handlers = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler)


def _print_warning(message: str) -> None:
    with suppress(OSError):  # stderr may be on the disk that is full
        print_message(f"warning: {message}")
