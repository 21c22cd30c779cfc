import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch

import mdetorch
from mdetorch import UserError
from mdetorch.classifier import Classifier
from mdetorch.inference.clips import load_spectrogram
from mdetorch.io.migrations.classifier import restore_format_2_state
from mdetorch.io.model_file import read_model

SAMPLE_RATE = 8000
MODEL_DIRECTORY = Path(__file__).parents[1] / "models"


@pytest.fixture
def hum(clip_directory):
    return soundfile.read(clip_directory / "hum" / "0.wav", dtype="float32")[0]


@torch.no_grad()
def test_probabilities_sum_to_one_on_degenerate_input(classifier, hum):
    sound = torch.from_numpy(hum)
    degenerate = [torch.zeros(0), sound[:1], sound[:300], torch.zeros(SAMPLE_RATE), torch.ones(SAMPLE_RATE)]
    for waveform in [sound, torch.stack([sound, -sound])[None], sound.repeat(63), 1e11 * sound.sign(), *degenerate]:
        assert classifier(waveform).sum().item() == pytest.approx(1)


@torch.no_grad()
def test_batch_gives_each_clip_its_own_probabilities(classifier, clip_directory):
    paths = [clip_directory / label / "0.wav" for label in classifier.labels]
    clips = torch.stack([torch.from_numpy(soundfile.read(path, dtype="float32")[0]) for path in paths])
    clips[0, :1500] = 0  # silence trimming gives this clip fewer frames than the others
    expected = torch.stack([classifier(clip) for clip in clips])
    assert expected.argmax(1).tolist() == [0, 1, 2]
    torch.testing.assert_close(classifier(clips[:1]), expected[0])
    torch.testing.assert_close(classifier(clips[:, None]), expected)
    torch.testing.assert_close(classifier(torch.stack([clips, -clips], 1)), expected)
    assert classifier(clips[:0, None]).shape == (0, 3)


@pytest.mark.parametrize("shape", [(4, 48_000), (48_000, 1), (), (1, 1, 1, 800)])
def test_ambiguous_waveform_shape_raises_error_naming_both_forms(shape, classifier):
    with pytest.raises(UserError, match=r"\[samples\] or \[batch, channels, samples\]"):
        classifier(torch.zeros(shape))


def test_classify_is_invariant_to_gain_sample_rate_and_channel_layout(classifier, hum, tmp_path):
    expected = classifier.classify(hum, SAMPLE_RATE)
    soundfile.write(tmp_path / "hum.flac", soxr.resample(hum, SAMPLE_RATE, 44_100), 44_100)
    assert expected.label == "hum"
    for prediction in [
        classifier.classify(tmp_path / "hum.flac"),
        classifier.classify(hum / 30, SAMPLE_RATE),
        classifier.classify(hum + 0.3, SAMPLE_RATE),
        classifier.classify((hum * 32767).astype(np.int16), SAMPLE_RATE),
        classifier.classify(np.stack([hum, -hum], 1), SAMPLE_RATE),
        classifier.classify(np.stack([np.sin(np.arange(len(hum))), hum]), SAMPLE_RATE, channel=1),
        pickle.loads(pickle.dumps(classifier)).classify(torch.from_numpy(hum), SAMPLE_RATE),
    ]:
        assert prediction == ("hum", pytest.approx(expected.score, abs=0.02))


def test_classify_many_matches_classify(classifier, clip_directory, hum):
    paths = sorted(clip_directory.glob("*/[01].wav"))
    arrays = [soundfile.read(path)[0][: 2000 + 700 * (index % 2)] for index, path in enumerate(paths)]
    clips = [*arrays, hum[:1], np.zeros(2000), *paths]
    predictions = [classifier.classify(clip, SAMPLE_RATE) for clip in clips]
    expected = [(label, pytest.approx(score, abs=1e-3)) for label, score in predictions]
    assert classifier.classify_many(clips, SAMPLE_RATE) == expected
    assert classifier.classify_many([]) == []
    with pytest.raises(UserError, match="use classify"):
        classifier.classify_many(paths[0])


def test_surrounding_digital_silence_is_ignored(classifier, hum):
    assert classifier.classify(np.pad(hum, 3 * SAMPLE_RATE), SAMPLE_RATE).label == "hum"


def test_blockwise_reading_of_long_file_selects_same_loudest_seconds(classifier, tmp_path):
    rng = np.random.default_rng(0)
    audio = (rng.random((200, 1)) * rng.normal(size=(200, SAMPLE_RATE)) / 10).astype(np.float32).ravel()[:-123]
    soundfile.write(tmp_path / "long.wav", audio, SAMPLE_RATE, "FLOAT")
    spectrogram = load_spectrogram(classifier.front_end, tmp_path / "long.wav")
    assert spectrogram.shape[1] == pytest.approx(3000, abs=5)
    torch.testing.assert_close(spectrogram, classifier.front_end(torch.from_numpy(audio)))


def test_invalid_or_narrowband_audio_is_reported(classifier, hum, tmp_path):
    soundfile.write(tmp_path / "empty.wav", hum[:0], SAMPLE_RATE)
    with pytest.raises(UserError, match=r"empty\.wav has no samples"):
        classifier.classify(tmp_path / "empty.wav")
    with pytest.raises(UserError, match="sample_rate="):
        classifier.classify(hum)
    with pytest.warns(UserWarning, match="reaches only 2,000 Hz"):
        classifier.classify(hum[::2], SAMPLE_RATE // 2)


def test_save_and_load_preserve_bytes_and_random_state(classifier, classifier_run, tmp_path):
    classifier.save(tmp_path / "copy.ckpt")
    assert (tmp_path / "copy.ckpt").read_bytes() == (classifier_run / "model.ckpt").read_bytes()
    random_state = torch.get_rng_state()
    loaded = mdetorch.load(tmp_path / "copy.ckpt")
    assert torch.equal(torch.get_rng_state(), random_state)
    assert loaded.source_path == tmp_path / "copy.ckpt"


def test_to_file_round_trips_without_disk(classifier):
    assert Classifier.from_config(classifier.config).source_path is None
    restored = Classifier.from_file(classifier.to_file())
    assert restored.config == classifier.config
    torch.testing.assert_close(restored.state_dict(), classifier.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("changes", "detail"),
    [
        ({"labels": ["one"]}, "labels"),
        ({"labels": ["one", "two"]}, "mixture.groups"),
        ({"selected_system_index": 99}, "selected_system_index is 99"),
        ({"kernel_systems": [{"summary": "chroma", "exemplar_count": 30}]}, "unknown summary 'chroma'"),
        ({"has_joint_system": False, "selected_system_index": 0}, "joint_weights"),
    ],
)
def test_damaged_model_file_raises_error_naming_path_and_cause(changes, detail, classifier_run):
    file = read_model(classifier_run)
    with pytest.raises(UserError, match=rf"(?s){re.escape(str(file.path))}.*does not match.*{re.escape(detail)}"):
        Classifier.from_file(file._replace(config=file.config | changes))


def test_format_2_state_is_restored_with_original_keys_and_order():
    path = MODEL_DIRECTORY / "classifier-2.ckpt"
    expected = torch.load(path)["state"]
    restored = restore_format_2_state(mdetorch.load(path).state_dict())
    assert list(restored) == list(expected)
    torch.testing.assert_close(restored, expected, rtol=0, atol=0)
