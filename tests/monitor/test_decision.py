"""The open-set decision on scripted margins, and its pooling and boundary operations against references."""

import itertools

import pytest
import torch
from scipy.ndimage import grey_closing

from mdetorch.features import Features, FilterbankConfig, StreamState
from mdetorch.monitor import DetectorConfig, LabelSet, OpenSetConfig
from mdetorch.monitor.event_decoder import EventDecoder
from mdetorch.monitor.scorers.boundaries import BoundaryRefiner
from mdetorch.monitor.scorers.decision import decide_frames
from mdetorch.monitor.scorers.open_set import OpenSetFrameScorer
from mdetorch.monitor.scorers.pooling import close_gaps, pool_within_events

BACKGROUND, FIRST, SECOND, UNKNOWN, BOUNDARY = range(5)  # the rows of the margins


def decode_events(scores, classes):
    """Return (label, onset, offset) for each event, in frames."""
    label_set = LabelSet(classes)
    rows = EventDecoder(label_set, 1.0, 0.0).decode_recording(scores, scores.shape[1]).to_rows()
    return [(label_set.labels[int(index)], onset, offset) for onset, offset, index, _ in rows.tolist()]


class ScriptedModel(torch.nn.Module):
    """A mock of both the network and the memory bank, which returns the given margins and novelty."""

    right_context = encoder_lookahead = 0
    width = 1

    def __init__(self, margins, novelty):
        super().__init__()
        self.margins = margins
        self.novelty = torch.zeros(margins.shape[1]) + novelty

    def step(self, features, mask, state):
        return self.novelty[None, None], self.margins[None]

    def forward(self, points):
        return points[..., 0]


@pytest.fixture
def detect(novelty_config):
    config = OpenSetConfig(
        bands=FilterbankConfig(sample_rate=8000, window=128, hop=64, count=1, scale="mel", top_hz=3700),
        classes=["background", "first", "second"],
        encoder=None,
        detector=DetectorConfig(kind="kernel", states=1, kernels=1, before=0, after=0, gamma=0, hidden=1),
        novelty=novelty_config,
    )

    def detect_events(margins, novelty=0.0, threshold=3.0, long_term=-9.0, example_count=9):
        frame_count = margins.shape[1] // 2 * 2
        novelty, long_term = (torch.as_tensor(values).flatten()[:frame_count] for values in (novelty, long_term))
        model = ScriptedModel(margins[:, :frame_count], novelty)
        scorer = OpenSetFrameScorer(config, model, history_length=0)
        scorer.banks["embedding"] = model
        scorer.example_counts.fill_(example_count)
        zeros = torch.zeros(1, 1, frame_count)
        features = Features(zeros, zeros, zeros.expand(-1, 4, -1), valid_mask=zeros + 1, imputed_mask=zeros + 1)
        decisions = decide_frames(scorer(features, StreamState.create()), long_term[None], torch.tensor(threshold))
        assert torch.equal(decisions.irregular > 0, decisions.novelty > threshold)
        return decode_events(torch.cat([decisions.event_classes[:, 0], decisions.irregular]), ["first", "second"])

    return detect_events


def get_labels(events):
    return [label for label, *_ in events]


def create_margins(*runs):
    """Return margins in which each of `runs`, a pair of a row and a number of frames, has only that row positive."""
    winners = [row for row, frame_count in runs for _ in range(frame_count)]
    margins = torch.full((5, len(winners)), -12.0)
    margins[winners, range(len(winners))] = 4.0
    return margins


def test_a_few_dissenting_frames_do_not_split_an_event(detect):
    events = detect(create_margins((BACKGROUND, 20), (FIRST, 10), (SECOND, 3), (FIRST, 10), (BACKGROUND, 20)))
    assert events == [("first", pytest.approx(19.5, abs=0.01), pytest.approx(42.5, abs=0.01))]


def test_pause_or_boundary_separates_two_events(detect):
    paused = create_margins((BACKGROUND, 20), (FIRST, 30), (BACKGROUND, 3), (SECOND, 6), (BACKGROUND, 20))
    assert get_labels(detect(paused)) == ["first", "second"]
    adjacent = create_margins((BACKGROUND, 20), (FIRST, 30), (SECOND, 9), (BACKGROUND, 20))
    adjacent[BOUNDARY, 49:51] = 4
    (_, _, first_offset), (_, second_onset, _) = detect(adjacent)
    assert first_offset == pytest.approx(49.5, abs=1) and second_onset == pytest.approx(49.5, abs=1)


def test_novel_event_is_irregular_unless_threshold_is_higher_or_class_has_one_example(detect):
    margins = create_margins((BACKGROUND, 20), (FIRST, 20), (BACKGROUND, 20))
    novelty = 4.5 * (margins[FIRST] > 0)
    assert get_labels(detect(margins, novelty)) == ["irregular"]
    assert get_labels(detect(margins, novelty, threshold=5.0)) == ["first"]
    assert get_labels(detect(margins, novelty, example_count=1)) == ["first"]


@pytest.mark.parametrize("frame_count", [2, 4, 8])
@pytest.mark.parametrize("row", [FIRST, UNKNOWN])
def test_short_event_is_reported_at_any_novelty(detect, frame_count, row):
    margins = create_margins((BACKGROUND, 20), (row, frame_count), (BACKGROUND, 20))
    for novelty in range(12):
        events = detect(margins, novelty * (margins[BACKGROUND] < 0))
        assert any(onset < 20 and offset > 19 + frame_count for _, onset, offset in events)


def test_long_term_anomaly_is_reported_in_addition_to_the_class(detect):
    margins = create_margins((BACKGROUND, 20), (FIRST, 20), (BACKGROUND, 20))
    assert get_labels(detect(margins, long_term=9.0 * (torch.arange(60) < 50))) == ["first", "irregular"]


def test_gap_between_anomalies_is_bridged_only_if_it_is_novel_too(detect):
    margins = create_margins((BACKGROUND, 20), (UNKNOWN, 10), (BACKGROUND, 6), (UNKNOWN, 10), (BACKGROUND, 20))
    margins[BACKGROUND, 30:36] = 30
    margins[UNKNOWN, 30:36] = 0
    is_inside = (torch.arange(66) >= 20) & (torch.arange(66) < 46)
    assert get_labels(detect(margins, 5.0 * is_inside)) == ["irregular"]
    assert get_labels(detect(margins, torch.where(margins[BACKGROUND] < 0, 5.0, -12.0))) == ["irregular"] * 2


def test_close_gaps_matches_scipy_grey_closing():
    values = torch.randn(50, generator=torch.Generator().manual_seed(0))
    expected = torch.tensor(grey_closing(torch.nn.functional.pad(values, [9, 9], value=-1e3), 5)[9:-9])
    assert close_gaps(values[None], values[None], 4)[0].equal(expected)


@pytest.mark.parametrize("lookahead", [8, 32])
def test_pooling_matches_an_explicit_weighted_mean(novelty_config, lookahead):
    torch.manual_seed(0)
    values = torch.randn(2, 90)
    activity = torch.rand(90) ** 0.1
    config = novelty_config.open_set.replace(pooling_lookahead=lookahead)
    pooled = pool_within_events(values[:, None], activity[None], torch.zeros(1, 90), config)
    decay = (-2 * (1 - activity).square()).exp()
    weights = torch.zeros(90, 90)
    for frame, neighbour in itertools.product(range(90), repeat=2):
        if -32 < neighbour - frame < lookahead:
            between = decay[neighbour + 1 : frame + 1] if neighbour < frame else decay[frame:neighbour]
            weights[frame, neighbour] = activity[neighbour] * between.prod()
    torch.testing.assert_close(pooled.frame_count[0], weights.sum(1))
    torch.testing.assert_close(pooled.means[:, 0], values @ weights.T / weights.sum(1))


@pytest.mark.parametrize("error", [-0.9, 0.0, 0.8])
def test_boundaries_move_to_where_the_envelope_crosses_the_level(error):
    frames = torch.arange(40.0)
    subframes = (torch.arange(160.0) - 1.5) / 4
    activity = 5 * torch.minimum(frames - 10.3 - error, 25.6 + error - frames)
    envelope = (3 + 0.2 * torch.minimum(subframes - 10.3, 25.6 - subframes)).view(40, 4).T
    refiner = BoundaryRefiner(8.0)
    assert torch.equal(refiner(activity, envelope), activity)
    refiner.levels.fill_(3 + torch.tensor(2.0).log())  # the power of two subframes is summed
    expected = [("irregular", pytest.approx(10.3, abs=0.02), pytest.approx(25.6, abs=0.02))]
    assert decode_events(refiner(activity, envelope)[None], []) == expected
