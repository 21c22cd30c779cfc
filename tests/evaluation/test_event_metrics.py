"""Event and frame metrics, against brute-force counts and sed_eval."""

import sys
import types
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import poisson

from mdetorch.evaluation.event_metrics import compute_alarm_rate, compute_event_metrics
from mdetorch.evaluation.tracks import EventTracks
from mdetorch.events import Event
from mdetorch.io.corpus import Recording

LABELS = ["pump", "door", "irregular"]


def compute_metrics(references, detections, seconds=10.0):
    """Both arguments have a list of (onset, offset, label) for each recording."""
    recordings = [
        Recording(Path("a.wav"), "a.wav", seconds, 8000, [Event(*event) for event in events]) for events in references
    ]
    return compute_event_metrics(
        EventTracks(recordings, [[Event(*event) for event in events] for events in detections])
    )


def generate_events(seed):
    """Return overlapping reference events of three 10 s recordings, and shifted, repeated or mislabelled detections."""

    def to_events(milliseconds, labels):
        return [
            (start / 1000, stop / 1000, str(label)) for (start, stop), label in zip(milliseconds, labels, strict=True)
        ]

    rng = np.random.default_rng(seed)
    references = []
    detections = []
    for _ in range(3):
        onsets = rng.integers(500, 8000, 14)
        bounds = np.stack([onsets, onsets + rng.integers(20, 1500, 14)], 1)
        labels = rng.choice(LABELS, 14)
        source_indices = rng.integers(0, 14, 18)
        detected_bounds = np.sort(bounds[source_indices] + 50 * rng.integers(-5, 6, (18, 2)))
        detected_labels = np.where(rng.random(18) < 0.8, labels[source_indices], rng.choice(LABELS, 18))
        references.append(to_events(bounds, labels))
        detections.append(to_events(detected_bounds, detected_labels))
    return references, detections


def rasterize_label(events_by_recording, label):
    """Return the mask [recording, millisecond] of `label`."""
    mask = np.zeros((len(events_by_recording), 10_000), bool)
    for row, events in zip(mask, events_by_recording, strict=True):
        for onset, offset, event_label in events:
            row[round(onset * 1000) : round(offset * 1000)] |= event_label == label
    return mask


def rasterize_events(events_by_recording, evaluated_mask):
    """Return the mask [label, evaluated millisecond] of `LABELS`, followed by background."""
    masks = np.array([rasterize_label(events_by_recording, label)[evaluated_mask] for label in LABELS])
    return np.vstack([masks, ~masks.any(0)])


def approximate_percent(fraction):
    return pytest.approx(100 * fraction, abs=0.0051)


@pytest.mark.parametrize("seed", range(3))
def test_frame_metrics_match_millisecond_raster(seed):
    references, detections = generate_events(seed)
    references[1].append((2.0, 4.5, "ignore"))
    metrics = compute_metrics(references, detections)
    evaluated_mask = ~rasterize_label(references, "ignore")
    reference_masks = rasterize_events(references, evaluated_mask)
    detected_masks = rasterize_events(detections, evaluated_mask)
    labels = [*LABELS, "background"]
    is_irregular = np.array(labels) == "irregular"

    error_masks = reference_masks != detected_masks
    assert metrics["frame_error"] == approximate_percent(error_masks.any(0).mean())
    assert metrics["class_error"] == approximate_percent(error_masks[~is_irregular].mean())
    is_flagged = detected_masks[is_irregular][~reference_masks[is_irregular]]
    assert metrics["false_irregular"] == approximate_percent(is_flagged.mean())
    for label, reference, detected in zip(labels, reference_masks, detected_masks, strict=True):
        entry = metrics["classes"][label]
        assert entry["error"] == approximate_percent((reference != detected).mean())
        assert entry["failures"] == approximate_percent((reference & ~detected).mean())
        assert entry["false_alarms"] == approximate_percent((detected & ~reference).mean())
        assert entry["f1"] == approximate_percent(2 * (reference & detected).sum() / (reference.sum() + detected.sum()))
        for other_label, other_reference, other_detected in zip(labels, reference_masks, detected_masks, strict=True):
            overlap = reference & other_detected
            if other_label != label:
                overlap &= ~other_reference
            assert metrics["confusions"][label].get(other_label, 0) == overlap.sum() / 1000


@pytest.mark.parametrize("seed", range(3))
def test_event_f1_matches_all_pairs_comparison(seed):
    def is_match(reference, detection):
        intersection = min(reference.offset, detection.offset) - max(reference.onset, detection.onset)
        union = max(reference.offset, detection.offset) - min(reference.onset, detection.onset)
        return reference.label == detection.label and 2 * intersection > union

    references, detections = generate_events(seed)
    match_count = sum(
        any(is_match(Event(*reference), Event(*detection)) for detection in detected_events)
        for reference_events, detected_events in zip(references, detections, strict=True)
        for reference in reference_events
    )
    assert compute_metrics(references, detections)["event_f1"] == round(200 * match_count / (3 * (14 + 18)), 2)


@pytest.fixture
def sed_eval(monkeypatch):
    """sed_eval imports pkg_resources, which setuptools no longer has, but its metrics do not use it."""
    monkeypatch.setitem(sys.modules, "pkg_resources", types.ModuleType("pkg_resources"))
    import sed_eval

    return sed_eval.sound_event


@pytest.mark.parametrize("seed", range(4))
def test_segment_and_collar_f1_match_sed_eval(sed_eval, seed):
    def to_dicts(events):
        return [
            {"onset": onset, "offset": offset, "event_label": label}
            for onset, offset, label in events
            if offset > onset
        ]

    references, detections = generate_events(seed)
    metrics = compute_metrics(references, detections)
    oracles = {
        "segment_f1": sed_eval.SegmentBasedMetrics(LABELS),
        "collar_event_f1": sed_eval.EventBasedMetrics(LABELS),
    }
    for key, oracle in oracles.items():
        for reference_events, detected_events in zip(references, detections, strict=True):
            oracle.evaluate(to_dicts(reference_events), to_dicts(detected_events))
        assert metrics[key] == approximate_percent(oracle.overall_f_measure()["f_measure"])


def test_false_alarm_rate_counts_only_normal_time():
    reference = [(0, 1800, "ignore"), (2000, 2900, "irregular")]
    alarm_bounds = [(10, 11), (1799.9, 1800.5), (1900, 1901), (1999, 2001), (3000, 3001)]
    metrics = compute_metrics([reference], [[(*bounds, "irregular") for bounds in alarm_bounds]], seconds=3600)
    assert metrics["alarms_per_hour"] == 2
    assert metrics["false_alarms"] | {"upper_bound": 0} == {"count": 2, "hours": 0.25, "per_hour": 8, "upper_bound": 0}


def test_long_alarm_that_starts_in_ignored_time_is_false_alarm():
    metrics = compute_metrics([[(0, 8, "ignore")]], [[(0, 10, "irregular")]])
    assert (metrics["false_alarms"]["count"], metrics["false_irregular"], metrics["alarms_per_hour"]) == (1, 100, 0)


@pytest.mark.parametrize("count", [0, 1, 40])
def test_upper_bound_is_one_sided_95_percent_poisson_limit(count):
    assert poisson.cdf(count, 0.5 * compute_alarm_rate(count, 0.5)["upper_bound"]) == pytest.approx(0.05, abs=1e-4)


def test_events_in_ignored_time_are_excluded_from_reference_and_detections():
    metrics = compute_metrics([[(0, 5, "ignore"), (1, 2, "pump"), (6, 7, "pump")]], [[(3, 4, "door"), (6, 7, "pump")]])
    assert (metrics["frame_error"], metrics["event_f1"], metrics["seconds_measured"]) == (0, 100, 5)


def test_events_never_match_across_recordings():
    metrics = compute_metrics([[], [(0, 9, "pump")]], [[(9, 10, "pump"), (0, 9, "pump")], []])
    assert (metrics["event_f1"], metrics["collar_event_f1"], metrics["segment_f1"]) == (0, 0, 0)


def test_background_label_equals_no_label():
    with_background = compute_metrics([[(1, 2, "background"), (3, 4, "pump")]], [[]])
    assert with_background == compute_metrics([[(3, 4, "pump")]], [[]])


def test_one_year_of_audio_keeps_millisecond_resolution():
    year = 365 * 86_400
    metrics = compute_metrics([[(year - 2, year - 1, "pump")]], [[(year - 1.999, year - 1, "pump")]], seconds=year)
    assert metrics["confusions"]["pump"] == {"background": 0.001, "pump": 0.999}
