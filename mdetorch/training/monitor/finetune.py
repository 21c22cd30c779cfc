"""Fine-tunes a monitor. This module alone decides what is copied from the initial monitor and what is retained."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.corpus import Corpus, Recording
from mdetorch.io.text import format_list
from mdetorch.monitor import Monitor, MonitorConfig
from mdetorch.monitor.scorers import NoveltyScorer
from mdetorch.novelty import BankGroup
from mdetorch.training.config import RunConfig
from mdetorch.training.monitor.architecture import infer_classes
from mdetorch.training.monitor.calibration.examples import FRAME_BANK_GROUPS
from mdetorch.training.monitor.config import NETWORK_PARTS, MonitorTrainingConfig
from mdetorch.training.monitor.data.class_bands import describe_out_of_range_classes, estimate_class_bands
from mdetorch.training.monitor.data.prepared import PreparedRecordings
from mdetorch.training.monitor.finetune_settings import (
    apply_novelty_changes,
    changes_anomaly_score,
    describe_unapplied_settings,
    find_novelty_changes,
)
from mdetorch.training.monitor.plan import TrainingPlan
from mdetorch.training.monitor.recipes import create_recipe
from mdetorch.training.monitor.train import NO_LABELS_NOTE, fit_monitor, prepare_recordings

RECALIBRATION_NOTE = (
    "The new monitor.novelty settings change the anomaly score, so its threshold was calibrated on the new audio alone."
)


def finetune_monitor(initial_monitor: Monitor, corpus: Corpus, config: RunConfig, run_directory: Path) -> Monitor:
    """Return a copy of `initial_monitor` adapted to `corpus`, and write its metrics and report to `run_directory`."""
    _check_compatibility(initial_monitor, config)
    novelty_changes = find_novelty_changes(initial_monitor, config)
    if not corpus.has_labels:
        corpus = _label_corpus(corpus, initial_monitor, config, run_directory)
    recordings, notes = prepare_recordings(corpus, config, run_directory)

    design = _add_classes(initial_monitor.design, recordings, config.data.channel)
    monitor = _copy_monitor(initial_monitor, apply_novelty_changes(design, novelty_changes), config, run_directory)
    plan = _create_plan(initial_monitor, monitor, config.get_monitor_config())
    if plan.retain_peaks and changes_anomaly_score(novelty_changes):
        plan = replace(plan, retain_peaks=False)
        notes.append(RECALIBRATION_NOTE)
    notes += describe_unapplied_settings(initial_monitor, monitor, config)
    return fit_monitor(monitor, PreparedRecordings(recordings, notes), corpus.has_labels, plan, config, run_directory)


def _check_compatibility(initial_monitor: Monitor, config: RunConfig) -> None:
    for part in config.freeze:
        if part not in (*NETWORK_PARTS, "detector"):
            raise UserError(
                f"freeze has no part {part!r}. A monitor's parts are {', '.join(NETWORK_PARTS)} and detector."
            )
    rule = config.get_monitor_config().rule
    if initial_monitor.design.rule != rule:
        raise UserError(
            f"The monitor to fine-tune has rule={initial_monitor.design.rule}, but the settings have rule={rule}. "
            "Leave out the experiment, or give the one that the monitor was trained with."
        )
    if "detector" in initial_monitor.custom_parts:
        raise UserError("A monitor with a custom detector must be fine-tuned in your own loop, with MdeModule.")


def _label_corpus(corpus: Corpus, initial_monitor: Monitor, config: RunConfig, run_directory: Path) -> Corpus:
    """Pseudo-label a corpus without label files. All of it is normal, but known classes must not become background."""
    event_classes = initial_monitor.label_set.event_classes
    if not event_classes:
        return replace(corpus, notes=[*corpus.notes, NO_LABELS_NOTE])
    recipe = create_recipe(initial_monitor.design.kind, config, run_directory)
    recordings = recipe.label_recordings(initial_monitor, corpus.recordings)
    note = "No label files: sounds that the initial monitor detects keep their class, and the rest is background."
    detected_labels = {event.label for recording in recordings for event in recording.events}
    if missing_classes := [label for label in event_classes if label not in detected_labels]:
        note += f" It found no {format_list(missing_classes)}: if the audio has any, label it and fine-tune again."
    return replace(corpus, recordings=recordings, notes=[*corpus.notes, note])


def _add_classes(design: MonitorConfig, recordings: Sequence[Recording], channel: int | None) -> MonitorConfig:
    class_bands = estimate_class_bands(recordings, channel)
    classes = infer_classes(recordings, design.classes)
    if errors := describe_out_of_range_classes(class_bands.bands, design.bands):
        raise UserError(f"{' '.join(errors)} Train from scratch, with all of the classes.")
    design = design.replace(
        classes=classes,
        class_bands=class_bands.bands | design.class_bands,
        has_labelled_bands=design.has_labelled_bands or class_bands.has_labelled_bands,
    )
    return design.enable_network() if design.label_set.event_classes else design


def _copy_monitor(initial_monitor: Monitor, design: MonitorConfig, config: RunConfig, run_directory: Path) -> Monitor:
    """Build a monitor of `design` with the weights of `initial_monitor`. New classes get untrained detectors."""
    if design.kind != initial_monitor.design.kind:  # its first classes, for which it gets a new network
        monitor = create_recipe(design.kind, config, run_directory).create_monitor(design)
        scorer = initial_monitor.pipeline.scorer
        assert isinstance(scorer, NoveltyScorer)
        monitor.copy_weights(initial_monitor, excluded=[scorer.frame_scorer])
        return monitor
    encoder = None
    if "encoder" in initial_monitor.custom_parts:
        assert initial_monitor.network is not None
        encoder = initial_monitor.network.encoder
    monitor = Monitor(design, encoder)
    monitor.copy_weights(initial_monitor)
    return monitor


def _create_plan(initial_monitor: Monitor, monitor: Monitor, settings: MonitorTrainingConfig) -> TrainingPlan:
    known_labels = frozenset(initial_monitor.labels)
    bank_groups = frozenset[BankGroup]()
    if not settings.retrain_encoder and _has_fitted_banks(monitor):
        bank_groups = frozenset(BankGroup)
    if _gets_first_classes(initial_monitor, monitor):
        # The network has everything to learn, so only the long-term banks and their peaks are retained.
        return TrainingPlan(
            known_labels=known_labels,
            retained_bank_groups=bank_groups - FRAME_BANK_GROUPS,
            retain_peaks=bool(bank_groups),
            requires_all_classes=settings.retrain_encoder,
        )
    return TrainingPlan(
        step_fraction=settings.finetune_share,
        known_labels=known_labels,
        favored_labels=frozenset(monitor.labels) - known_labels,
        standardize_inputs=False,
        retain_encoder=not settings.retrain_encoder,
        retained_bank_groups=bank_groups,
        retain_peaks=bool(bank_groups),
        requires_all_classes=settings.retrain_encoder and monitor.replay is not None,
    )


def _gets_first_classes(initial_monitor: Monitor, monitor: Monitor) -> bool:
    """Return whether an anomaly detector of normal audio alone is being given classes."""
    had_classes = bool(initial_monitor.label_set.event_classes)
    return monitor.anomaly_threshold is not None and bool(monitor.label_set.event_classes) and not had_classes


def _has_fitted_banks(monitor: Monitor) -> bool:
    """A monitor that was built around a custom encoder, and has never been trained, has only empty banks."""
    scorer = monitor.pipeline.scorer
    return isinstance(scorer, NoveltyScorer) and any(bank.is_fitted for bank in scorer.get_memory_banks().values())
