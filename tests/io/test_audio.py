import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr

from mdetorch.errors import UserError
from mdetorch.io.audio import Resampler, read_audio, read_audio_info, read_blocks, to_channels

SAMPLE_RATE = 16_000
TIMES = np.arange(12 * SAMPLE_RATE) / SAMPLE_RATE
SWEEP = (0.3 * np.sin(2 * np.pi * 300 * TIMES * (1 + TIMES / 4))).astype(np.float32)  # noise would hide MP3 glitches
FORMATS = ["wav", "wavex", "rf64", "w64", "aiff", "au", "caf", "flac", "ogg", "opus", "mp3"]


def write_audio(path, samples=SWEEP, sample_rate=SAMPLE_RATE, **options):
    if path.suffix == ".opus":
        options = {"format": "OGG", "subtype": "OPUS"}
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, sample_rate, **options)
    return path


@pytest.fixture(scope="module", params=FORMATS)
def sweep_path(request, tmp_path_factory):
    return write_audio(tmp_path_factory.mktemp("audio") / f"sweep é=1,2.{request.param}")


def test_concatenated_blocks_equal_whole_file(sweep_path):
    expected = soundfile.read(sweep_path, dtype="float32")[0]
    np.testing.assert_allclose(np.hstack(list(read_blocks(sweep_path, seconds=0.13)))[0], expected, atol=1e-5)
    assert read_audio_info(sweep_path) == read_audio_info(sweep_path, verify=True) == (SAMPLE_RATE, 1, 12.0)


@pytest.mark.parametrize(("start", "stop"), [(0.5, 1.0), (7.25, 8.0), (11.9, 15.0), (13.0, 14.0)])
def test_partial_read_equals_slice_of_whole_file(sweep_path, start, stop):
    expected = read_audio(sweep_path)[:, round(start * SAMPLE_RATE) : round(stop * SAMPLE_RATE)]
    np.testing.assert_allclose(read_audio(sweep_path, start=start, stop=stop), expected, atol=2e-3)


@pytest.mark.parametrize("kept_fraction", [0.3, 0.7, 0.95])
def test_truncated_file_is_rejected_with_its_name(sweep_path, tmp_path, kept_fraction):
    path = tmp_path / f"cut{sweep_path.suffix}"
    path.write_bytes(sweep_path.read_bytes()[: int(sweep_path.stat().st_size * kept_fraction)])
    with pytest.raises(UserError, match=r"cut\.\w+ .*truncated"):
        read_audio(path)


@pytest.mark.parametrize("stated_size", [0, 1000, 0xFFFFFFFF, 0x7FFFFFFF, 0x80000000, 0x7FFFF000])
def test_wav_with_wrong_data_size_is_read_to_its_end(tmp_path, stated_size):
    path = write_audio(tmp_path / "a.wav", np.stack([SWEEP, -SWEEP], 1))
    expected = read_audio(path)
    content = bytearray(path.read_bytes())
    content[4:8] = struct.pack("<I", min(stated_size + 36, 0xFFFFFFFF))  # the RIFF chunk's size
    content[40:44] = struct.pack("<I", stated_size)  # the data chunk's size
    path.write_bytes(content)
    np.testing.assert_array_equal(read_audio(path), expected)
    np.testing.assert_array_equal(read_audio(path, start=11), expected[:, 11 * SAMPLE_RATE :])


@pytest.mark.parametrize("sample_count", [0, 8, 1000])
@pytest.mark.parametrize("tail", [b"", b"LIST" + struct.pack("<I", 5004) + b"INFO" + b"JUNK" * 1250, b"ID3" * 2000])
def test_trailing_metadata_is_not_read_as_audio(tmp_path, sample_count, tail):
    path = write_audio(tmp_path / "a.wav", SWEEP[:sample_count])
    path.write_bytes(path.read_bytes() + tail)
    assert read_audio(path).shape == (1, sample_count)
    assert read_audio(path, 8000).shape == (1, sample_count // 2)


def test_flac_without_length_or_with_trailing_tag_is_read_completely(tmp_path):
    path = write_audio(tmp_path / "a.flac")
    content = path.read_bytes()
    for modified_content in (content[:22] + bytes(4) + content[26:], content + b"TAG" + bytes(125)):
        path.write_bytes(modified_content)
        assert read_audio_info(path).duration == 12
        assert read_audio(path, start=2).shape == (1, 10 * SAMPLE_RATE)


def test_duration_of_mp3_without_length_is_measured_by_decoding(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 3 * SAMPLE_RATE)
    path = write_audio(tmp_path / "a.mp3", np.r_[np.zeros(SAMPLE_RATE), noise])
    content = path.read_bytes()
    path.write_bytes(content[content.index(content[:2], 4) :])
    assert read_audio_info(path).duration == pytest.approx(
        4.1, abs=0.05
    )  # including the padding that the removed header described


def test_concatenated_files_are_read_completely_or_rejected(tmp_path):
    for suffix in ("mp3", "ogg"):
        path = write_audio(tmp_path / f"a.{suffix}")
        path.write_bytes(path.read_bytes() + write_audio(tmp_path / f"b.{suffix}").read_bytes())
    assert read_audio_info(tmp_path / "a.mp3").duration == pytest.approx(24.1, abs=0.1)
    with pytest.raises(UserError, match=r"continues after 12\.00 s"):
        read_audio(tmp_path / "a.ogg")


@pytest.mark.parametrize("content", [b"", b"this is not audio\n" * 20, b"RIFF\0\0\0\0WAVE"])
@pytest.mark.parametrize("suffix", ["wav", "mp3", "raw"])
def test_non_audio_file_is_rejected_with_its_name(tmp_path, content, suffix):
    (tmp_path / f"notes.{suffix}").write_bytes(content)
    with pytest.raises(UserError, match=f"notes.{suffix}"):
        read_audio_info(tmp_path / f"notes.{suffix}")


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_nan_infinite_and_huge_samples_are_rejected(tmp_path, value):
    samples = np.r_[SWEEP, value]
    with pytest.raises(UserError, match=r"bad\.wav has samples that are NaN"):
        read_audio(write_audio(tmp_path / "bad.wav", samples, subtype="FLOAT"))
    with pytest.raises(UserError, match="NaN"):
        to_channels(samples)


def test_channels_are_preserved_and_selectable(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.stack([SWEEP, -SWEEP], 1), subtype="FLOAT")
    np.testing.assert_array_equal(read_audio(path), [SWEEP, -SWEEP])
    np.testing.assert_array_equal(read_audio(path, channel=1), [-SWEEP])
    with pytest.raises(UserError, match="no channel 2"):
        read_audio(path, channel=2)


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(1, 1), (5_000_000, 1), (8000, 300)])
def test_sample_rate_and_channel_limits_are_enforced(tmp_path, sample_rate, channel_count):
    with pytest.raises(UserError, match=r"a\.wav: .*(sample rate|channels)"):
        read_audio_info(write_audio(tmp_path / "a.wav", np.zeros((8, channel_count)), sample_rate))


def test_read_blocks_uses_constant_memory(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.zeros(600 * SAMPLE_RATE, np.int16))
    tracemalloc.start()
    sample_count = sum(block.shape[1] for block in read_blocks(path, seconds=1))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample_count == 600 * SAMPLE_RATE
    assert peak_bytes < 1e6


@pytest.mark.parametrize(("from_rate", "to_rate"), [(48_000, 8000), (44_100, 16_000), (8000, 32_000), (8000, 8000)])
def test_chunked_resampling_matches_single_call_within_stated_delay(from_rate, to_rate):
    audio = np.stack([SWEEP, SWEEP[::-1]])
    resampler = Resampler(from_rate, to_rate)
    outputs = []
    input_count = 0
    output_count = 0
    for chunk in np.split(audio, np.sort(np.random.default_rng(0).integers(0, len(SWEEP), 500)), axis=1):
        outputs.append(resampler.push(chunk))
        input_count += chunk.shape[1]
        output_count += outputs[-1].shape[1]
        assert input_count / from_rate - output_count / to_rate <= resampler.delay
    np.testing.assert_allclose(
        np.hstack([*outputs, resampler.flush()]), soxr.resample(audio.T, from_rate, to_rate).T, atol=1e-5
    )


def test_to_channels_accepts_either_layout_and_all_sample_types():
    stereo = np.array([[0.5, -0.5, 0.0], [0.25, 0.0, -1.0]])
    integers = [(stereo * 2**15).astype(np.int16), (stereo * 2**31).astype(np.int32), (stereo * 128 + 128).astype("u1")]
    for audio in (stereo, stereo.T, stereo.tolist(), *integers):
        np.testing.assert_array_equal(to_channels(audio), stereo.astype(np.float32), strict=True)
    assert to_channels(np.zeros((0, 2))).shape == to_channels(np.zeros((2, 0))).shape == (2, 0)
    assert to_channels(np.zeros((1, 2)), channel_count=2).shape == (2, 1)


@pytest.mark.parametrize("audio", [np.zeros((2, 2, 9)), np.zeros(9, np.int64), np.zeros(9, complex), None])
def test_to_channels_rejects_invalid_arrays(audio):
    with pytest.raises(UserError, match="Audio must"):
        to_channels(audio)
