"""`mdetorch evaluate`: compute a model's metrics on labelled data."""

from argparse import Namespace
from dataclasses import fields
from typing import TYPE_CHECKING, cast

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from mdetorch.cli.console import print_message
from mdetorch.cli.models import is_monitor, load_model
from mdetorch.errors import UserError
from mdetorch.io.model_file import MODEL_NAME
from mdetorch.io.options import DataOptions
from mdetorch.reports.text import format_classifier_summary, format_monitor_summary

if TYPE_CHECKING:
    from mdetorch.classifier import Classifier
    from mdetorch.monitor import Monitor


def run_command(arguments: Namespace) -> int:
    """Print a summary of the metrics. With --out, also write metrics.json and report.html."""
    options = _parse_data_options(arguments)
    if arguments.out and (arguments.out / MODEL_NAME).exists():
        raise UserError(f"{arguments.out} is a run directory, whose report would be replaced. Choose another --out.")
    model = load_model(arguments)
    if is_monitor(model):
        _evaluate_monitor(model, arguments, options)
    else:
        _evaluate_classifier(model, arguments, options)
    if arguments.out:
        print_message(f"Wrote {arguments.out / 'report.html'} and {arguments.out / 'metrics.json'}")
    return 0


def _evaluate_monitor(monitor: Monitor, arguments: Namespace, options: DataOptions) -> None:
    from mdetorch.io.recordings import find_recordings

    corpus = find_recordings(arguments.data, options, monitor.labels)
    print_message(corpus.format_summary())
    if arguments.out:
        from mdetorch.reports.monitor import evaluate_and_report

        metrics = evaluate_and_report(
            monitor, corpus.recordings, arguments.out, options.channel, labelled=corpus.has_labels
        )
    else:
        from mdetorch.evaluation.monitor import evaluate_monitor

        metrics = evaluate_monitor(monitor, corpus.recordings, options.channel, labelled=corpus.has_labels)
    print(format_monitor_summary(metrics))


def _evaluate_classifier(classifier: Classifier, arguments: Namespace, options: DataOptions) -> None:
    from mdetorch.evaluation.classifier import evaluate_classifier
    from mdetorch.io.clips import find_clips

    clips = find_clips(arguments.data, options, classifier.labels)
    metrics = evaluate_classifier(classifier, clips, options.channel)
    if arguments.out:
        from mdetorch.reports.classifier import write_classifier_report

        write_classifier_report(metrics, arguments.out, classifier.sample_rate, options.channel)
    print(format_classifier_summary(metrics))


def _parse_data_options(arguments: Namespace) -> DataOptions:
    """Combine --labels, --channel and the `data.KEY=VALUE` overrides."""
    options = OmegaConf.structured(DataOptions(labels=arguments.labels and str(arguments.labels)))
    options.channel = arguments.channel
    valid_keys = [f"data.{field.name}" for field in fields(DataOptions)]
    for setting in arguments.settings:
        key, separator, value = setting.partition("=")
        if key not in valid_keys or not separator:
            raise UserError(f"evaluate takes one DATA, then KEY=VALUE for {', '.join(valid_keys)}; not {setting!r}.")
        try:
            options[key.removeprefix("data.")] = None if value == "null" else value
        except OmegaConfBaseException as error:
            raise UserError(f"{key}: {str(error).splitlines()[0]}") from error
    return cast(DataOptions, OmegaConf.to_object(options))
