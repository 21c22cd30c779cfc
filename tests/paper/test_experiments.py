"""The three columns of Table 1 in Watanabe et al., and variants of them, on a overrides synthetic machine room."""

import math
from functools import cache

import pytest
import torch
from torch.testing import assert_close

import mdetorch
from mdetorch.evaluation.monitor import evaluate_monitor
from mdetorch.features import FilterbankConfig
from mdetorch.io.audio import read_audio
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.synthetic.machine_room import write_machine_room

ADAM_OVERRIDES = ("monitor.optimiser.name=adam", "monitor.optimiser.rate=0.003")
COMMON_OVERRIDES = ("features=paper", "monitor.held_out=0", "trainer.enable_progress_bar=false")


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    directory = tmp_path_factory.mktemp("room")
    write_machine_room(directory, seconds=15, recordings=3)
    return directory


@pytest.fixture(scope="module")
def train_cached(room):
    """A function that trains once per list of overrides. Tests share the monitors, so they must not modify them."""

    @cache
    def train(experiment, *overrides):
        epochs = [] if experiment == "kmeans" else ["monitor.epochs=25"]
        return mdetorch.train(room / "train", f"experiment={experiment}", *COMMON_OVERRIDES, *epochs, *overrides)

    return train


def evaluate_directory(monitor, directory):
    return evaluate_monitor(monitor, find_recordings(directory, DataOptions(), []).recordings)


def test_mde_has_lower_error_than_kmeans_and_dmd_has_lowest(train_cached, room):
    for split in ("train", "test"):
        kmeans, mde, dmd = (
            evaluate_directory(train_cached(name), room / split) for name in ("kmeans", "mde", "mde_dmd")
        )
        assert dmd["class_error"] < mde["class_error"] < 0.8 * kmeans["class_error"]
        assert dmd["irregular_error"] < kmeans["irregular_error"]


def test_table_1_experiments_share_design_and_train_different_parameters(train_cached):
    monitors = [train_cached(name) for name in ("kmeans", "mde", "mde_dmd")]
    assert monitors[0].design == monitors[1].design == monitors[2].design
    assert monitors[0].design.bands == FilterbankConfig(
        sample_rate=8000, window=256, hop=64, count=16, scale="linear", top_hz=3760
    )
    kmeans, mde, dmd = (monitor.network.detector for monitor in monitors)
    identity = torch.eye(16).expand(4, 3, 16, 16)
    assert kmeans.kernels.shape == (4, 3, 1, 16)
    assert [torch.equal(detector.metrics, identity) for detector in (kmeans, mde, dmd)] == [True, True, False]
    assert (mde.kernels != kmeans.kernels).all()
    assert (mde.thresholds != kmeans.thresholds).all()


def test_irregular_is_active_where_no_detector_is(train_cached, room):
    scores = train_cached("mde_dmd")(torch.from_numpy(read_audio(room / "test" / "room.wav")))
    assert torch.equal(scores[-1] > 0, (scores[:-1] < 0).all(0))
    assert evaluate_directory(train_cached("mde_dmd"), room / "test")["classes"]["irregular"]["recall"] > 25


def test_steady_unknown_tone_is_one_irregular_event(train_cached):
    tone = 0.5 * torch.sin(2 * math.pi * 3000 * torch.arange(16000) / 8000)
    assert [event[:3] for event in train_cached("mde_dmd").detect(tone, 8000)] == [(0, 2, "irregular")]


@pytest.mark.parametrize("sample_count", [0, 8, 256, 320])
def test_fewer_frames_than_states_return_no_events(train_cached, sample_count):
    assert train_cached("kmeans").detect(torch.ones(sample_count), 8000) == []


def test_training_is_deterministic_for_a_seed(train_cached):
    first, repeated, other = (train_cached("mde_dmd", *seed).state_dict() for seed in ([], ["seed=0"], ["seed=1"]))
    assert_close(first, repeated, atol=0, rtol=0)
    assert not all(torch.equal(first[name], other[name]) for name in first)


@pytest.mark.parametrize(
    "overrides",
    [
        ADAM_OVERRIDES,
        ("monitor.detector.gamma=0.1", "monitor.detector.kernels=2"),
        ("monitor.detector.kind=mlp", "monitor.warm_up_steps=100", *ADAM_OVERRIDES),
        ("monitor.batch.crops=1", "monitor.batch.frames=1", "monitor.optimiser.rate=0.005", "trainer.max_steps=800"),
    ],
    ids=["adam", "soft, two kernels", "mlp", "one frame per step"],
)
def test_each_variant_has_lower_error_than_kmeans(train_cached, room, overrides):
    kmeans, variant = (
        evaluate_directory(monitor, room / "train")
        for monitor in (train_cached("kmeans"), train_cached("mde_dmd", *overrides))
    )
    assert variant["class_error"] < 0.9 * kmeans["class_error"]


def test_learned_encoder_has_lower_error_than_kmeans_with_paper_rule(train_cached, room):
    overrides = ["monitor.encoder.width=16", "monitor.warm_up_steps=100", "monitor.steps=50"]
    monitor = mdetorch.train(room / "train", "monitor.rule=paper", *overrides, *COMMON_OVERRIDES)
    kmeans, learned = (evaluate_directory(model, room / "test") for model in (train_cached("kmeans"), monitor))
    assert learned["class_error"] < 0.9 * kmeans["class_error"]
