"""Trains a monitor: from a corpus to a trained model, its metrics and its report."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from mdetorch.errors import UserError
from mdetorch.io.corpus import Corpus, Recording
from mdetorch.io.text import format_list
from mdetorch.monitor import LabelSet, Monitor
from mdetorch.training.config import RunConfig
from mdetorch.training.monitor.architecture import infer_classes
from mdetorch.training.monitor.checks.corpus import check_recordings
from mdetorch.training.monitor.checks.pieces import group_pieces
from mdetorch.training.monitor.checks.quality import check_sample_rates
from mdetorch.training.monitor.data.class_bands import describe_out_of_range_classes
from mdetorch.training.monitor.data.feature_cache import FeatureCache
from mdetorch.training.monitor.data.prepared import PreparedRecordings
from mdetorch.training.monitor.data.silence import ignore_digital_silence
from mdetorch.training.monitor.data.split import split_recordings
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.data.unlabelled import ignore_unlabelled_gaps, is_soundscape
from mdetorch.training.monitor.lookahead import check_delay
from mdetorch.training.monitor.operating_points import check_operating_targets
from mdetorch.training.monitor.plan import DataSplit, LabelledData, TrainingPlan
from mdetorch.training.monitor.recipes import create_recipe, infer_kind
from mdetorch.training.monitor.validation import validate_and_report
from mdetorch.training.monitor.weak.localization import localize_events

logger = logging.getLogger(__name__)

NO_LABELS_NOTE = "No label files: all of the audio is treated as normal."
SOUNDSCAPE_NOTE = (
    "Most foreground sounds have no label, and any new kind of them will be flagged as irregular. "
    "To detect only the labelled sounds, train with experiment=survey."
)


def train_monitor(corpus: Corpus, config: RunConfig, run_directory: Path) -> Monitor:
    """Train a monitor from scratch, and write its metrics and report to `run_directory`."""
    settings = config.get_monitor_config()
    if not corpus.has_labels:
        corpus = replace(corpus, notes=[*corpus.notes, _describe_unlabelled_corpus(corpus)])
    recordings, notes = prepare_recordings(corpus, config, run_directory)
    label_set = LabelSet(infer_classes(recordings))
    recipe = create_recipe(infer_kind(settings.rule, label_set), config, run_directory)
    monitor = recipe.create_monitor(recipe.infer_design(recordings, label_set))
    check_sample_rates(recordings, config.features, monitor.design.bands.top_hz)
    if monitor.delay > settings.longest_delay:
        notes.append(f"The delay of {monitor.delay:.2f} s exceeds monitor.longest_delay={settings.longest_delay:g}.")
    prepared = PreparedRecordings(recordings, notes)
    return fit_monitor(monitor, prepared, corpus.has_labels, TrainingPlan(), config, run_directory)


def prepare_recordings(corpus: Corpus, config: RunConfig, run_directory: Path) -> PreparedRecordings:
    """Check the audio, drop duplicates, convert weak and point labels to timed events, and log a summary."""
    checked = check_recordings(corpus.recordings, config.data.channel)
    for note in checked.notes:  # the metrics repeat them, but a long run should not have to finish first
        logger.info("%s", note)
    prepared = localize_events(checked.recordings, config.get_monitor_config().weak, config, run_directory)
    logger.info("%s", replace(corpus, recordings=prepared.recordings).format_summary())
    return PreparedRecordings(prepared.recordings, [*prepared.notes, *checked.notes])


def fit_monitor(
    monitor: Monitor,
    prepared: PreparedRecordings,
    has_labels: bool,
    plan: TrainingPlan,
    config: RunConfig,
    run_directory: Path,
) -> Monitor:
    """Train `monitor` in place by its kind's recipe, then validate it. Training and fine-tuning both end here."""
    settings = config.get_monitor_config()
    check_delay(monitor, config)
    check_operating_targets(monitor.label_set, settings, has_labels)
    logger.info("%s", _describe_monitor(monitor))
    recipe = create_recipe(monitor.design.kind, config, run_directory)
    extractor = monitor.create_training_extractor(settings.novelty)
    grouped = group_pieces(prepared.recordings, config.data.channel)
    prepared = PreparedRecordings(grouped.recordings, [*prepared.notes, *grouped.notes])
    with FeatureCache(prepared.recordings, extractor, config.data.channel, run_directory, grouped.groups) as cache:
        recordings, notes = _ignore_unusable_audio(prepared, cache, monitor.label_set, has_labels)
        notes += _collect_warnings(monitor, recordings, cache, plan.known_labels)
        split = split_recordings(recordings, settings.held_out, grouped.groups)
        data = DataSplit(
            training=LabelledData.create(cache, split.training, monitor),
            full=LabelledData.create(cache, recordings, monitor),
        )
        _check_class_coverage(data.full.targets, plan)
        result = recipe.train(monitor, data, plan)
    validate_and_report(
        monitor, result, recordings, split.validation, len(grouped.groups), has_labels, notes, config, run_directory
    )
    return monitor.requires_grad_(True)


def _describe_unlabelled_corpus(corpus: Corpus) -> str:
    directories = sorted({PurePosixPath(recording.name).parent.name for recording in corpus.recordings} - {""})
    if len(directories) < 2:
        return NO_LABELS_NOTE
    hint = f"If the directories {format_list(directories)} are classes of clips, train with task=classify."
    return f"{NO_LABELS_NOTE} {hint}"


def _describe_monitor(monitor: Monitor) -> str:
    bands = monitor.design.bands
    return (
        f"The monitor has {bands.count} bands up to {bands.top_hz:,.0f} Hz and a hop of "
        f"{1000 * monitor.hop_seconds:.3g} ms. Its streaming delay is at most {monitor.delay:.1f} s."
    )


def _ignore_unusable_audio(
    prepared: PreparedRecordings, cache: FeatureCache, label_set: LabelSet, has_labels: bool
) -> PreparedRecordings:
    """Ignore digital silence, and long unlabelled gaps that resemble the labelled classes."""
    recordings, silence_notes = ignore_digital_silence(prepared.recordings, cache)
    notes = [*prepared.notes, *silence_notes]
    if has_labels:
        recordings, gap_notes = ignore_unlabelled_gaps(recordings, cache, label_set)
        notes += gap_notes
    return PreparedRecordings(recordings, notes)


def _check_class_coverage(targets: Targets, plan: TrainingPlan) -> None:
    row_counts = zip(targets.label_set.classes, targets.class_row_counts, strict=True)
    missing_classes = [label for label, row_count in row_counts if not row_count]
    if plan.requires_all_classes and missing_classes:
        raise UserError(
            "monitor.retrain_encoder=true discards what was learned from the old data, so the new data must have "
            f"every class. It lacks {format_list(missing_classes)}."
        )


def _collect_warnings(
    monitor: Monitor, recordings: Sequence[Recording], cache: FeatureCache, known_labels: Collection[str]
) -> list[str]:
    """Return notes on properties of the data that are likely to reduce accuracy."""
    design = monitor.design
    events = [event for recording in recordings for event in recording.events if event.label in design.classes]
    notes = describe_out_of_range_classes(design.class_bands, design.bands)
    min_seconds = design.detector.states * monitor.hop_seconds
    if short_count := sum(event.duration < min_seconds for event in events):
        notes.append(f"Events shorter than {1000 * min_seconds:.0f} ms, which may be missed: {short_count}.")
    event_counts = Counter(event.label for event in events if event.label not in known_labels)
    if single_example_classes := [label for label, count in event_counts.items() if count == 1]:
        notes.append(f"Classes with a single example: {', '.join(single_example_classes)}.")
    sample_rates = sorted({monitor.sample_rate, *(recording.sample_rate for recording in recordings)})
    if len(sample_rates) > 1:
        notes.append(
            f"Audio at {' and '.join(map(str, sample_rates))} Hz is all processed at {monitor.sample_rate} Hz."
        )
    if monitor.anomaly_threshold is not None and is_soundscape(cache, Targets(cache, recordings, monitor.label_set)):
        notes.append(SOUNDSCAPE_NOTE)
    return notes
