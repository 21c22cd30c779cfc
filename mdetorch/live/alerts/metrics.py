"""Prometheus metrics, read from the inputs and the outboxes at each scrape."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from mdetorch.errors import UserError
from mdetorch.events import BACKGROUND
from mdetorch.live.alerts.outbox import Outbox
from mdetorch.live.input import LiveInput
from mdetorch.live.items import LOSS_REASONS
from mdetorch.live.record_log import RecordLog


class _MetricSpec(NamedTuple):
    family_type: type[GaugeMetricFamily | CounterMetricFamily]
    name: str  # without the prefix "mdetorch_"
    description: str
    get_value: Callable[..., float | None]  # None omits the sample


def _define_gauge(name: str, description: str, get_value: Callable[..., float | None]) -> _MetricSpec:
    return _MetricSpec(GaugeMetricFamily, name, description, get_value)


def _define_counter(name: str, description: str, get_value: Callable[..., float | None]) -> _MetricSpec:
    return _MetricSpec(CounterMetricFamily, name, description, get_value)


INPUT_METRICS = [
    _define_gauge("input_up", "1 while audio is arriving", lambda live_input: live_input.is_up),
    _define_gauge("lag_seconds", "Age of the most recently processed audio", lambda live_input: live_input.lag),
    _define_gauge("score", "Mean anomaly score of the last minute of audio", lambda live_input: live_input.score),
    _define_gauge(
        "threshold", "Anomaly score above which audio is irregular", lambda live_input: live_input.monitor.threshold
    ),
    _define_counter("heard_seconds", "Duration of processed audio", lambda live_input: live_input.processed_seconds),
]
LABEL_METRICS = [
    _define_counter("events", "Events that have started", lambda live_input, label: live_input.event_counts[label]),
    _define_gauge(
        "open_events", "Events that have not ended", lambda live_input, label: live_input.open_labels.count(label)
    ),
]
LOSS_METRICS = [
    _define_counter("losses", "Times that audio was lost", lambda live_input, reason: live_input.loss_counts[reason]),
]
OUTBOX_METRICS = [
    _define_gauge("receiver_up", "0 while the receiver is unreachable", lambda outbox: outbox.is_up),
    _define_gauge("alerts_waiting", "Records not yet acknowledged", lambda outbox: outbox.pending_count),
    _define_counter("alerts_sent", "Records that the receiver has acknowledged", lambda outbox: outbox.sent_count),
    _define_counter("alerts_dropped", "Records that will never be delivered", lambda outbox: outbox.dropped_count),
]
LOG_METRICS = [
    _define_counter("log_lines_dropped", "Log lines that could not be written", lambda log: log.dropped_count),
]


class MetricsCollector(Collector):
    """Exposes the service's state. Counters start at 0, so that Prometheus sees the first event as an increase."""

    def __init__(self, inputs: Sequence[LiveInput], outboxes: Sequence[Outbox], log: RecordLog) -> None:
        self.inputs = inputs
        self.outboxes = outboxes
        self.log = log

    def collect(self) -> Iterator[Metric]:
        input_series = {(live_input.name,): [live_input] for live_input in self.inputs}
        label_series = {
            (live_input.name, label): [live_input, label]
            for live_input in self.inputs
            for label in live_input.monitor.labels
            if label != BACKGROUND
        }
        loss_series = {
            (live_input.name, reason): [live_input, reason] for live_input in self.inputs for reason in LOSS_REASONS
        }
        outbox_series = {(outbox.protocol,): [outbox] for outbox in self.outboxes}
        yield from _build_families(INPUT_METRICS, ["input"], input_series)
        yield from _build_families(LABEL_METRICS, ["input", "label"], label_series)
        yield from _build_families(LOSS_METRICS, ["input", "reason"], loss_series)
        yield from _build_families(OUTBOX_METRICS, ["receiver"], outbox_series)
        yield from _build_families(LOG_METRICS, [], {(): [self.log]})

    @contextmanager
    def serve_http(self, host: str, port: int) -> Iterator[int]:
        """Serve the metrics within the context. Yield the port, which the operating system selects if `port` is 0."""
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        try:
            server, _ = start_http_server(port, host, registry)
        except OSError as error:
            raise UserError(f"Metrics cannot be served on {host}, port {port}: {error.strerror}.") from error
        with server:
            try:
                yield server.server_port
            finally:
                server.shutdown()


def _build_families[LabelValues: Sequence[str]](
    specs: Sequence[_MetricSpec], label_names: list[str], series: Mapping[LabelValues, Sequence[object]]
) -> Iterator[Metric]:
    """Yield a family for each spec. `series` maps each sample's label values to the arguments of `get_value`."""
    for spec in specs:
        family = spec.family_type(f"mdetorch_{spec.name}", spec.description, labels=label_names)
        for label_values, arguments in series.items():
            value = spec.get_value(*arguments)
            if value is not None:
                family.add_metric(label_values, float(value))
        yield family
