"""Metadata, header faults and proprietary formats of field recorders."""

import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile

from mdetorch.errors import UserError
from mdetorch.inference.triggered import SkippedResult, analyze_triggered_file
from mdetorch.io.audio import find_audio, read_audio, read_audio_header, read_audio_info
from mdetorch.io.clock_time import Clock
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings

SAMPLE_RATE = 16_000
SAMPLES = np.random.default_rng(0).integers(100, 9000, 40_000, dtype=np.int16)
BUFFER_SAMPLES = 16_384
HEADER_SAMPLES = 244
TRIGGERED_COMMENT = b"Recorded at 22:00:00 01/06/2024 (UTC) by AudioMoth. Amplitude threshold was 512."


def pack_chunk(chunk_id, content):
    return chunk_id + struct.pack("<I", len(content)) + content + bytes(len(content) % 2)


def write_wav(path, samples=SAMPLES, before=b"", after=b"", sample_rate=SAMPLE_RATE):
    format_chunk = pack_chunk(b"fmt ", struct.pack("<HHIIHH", 1, 1, sample_rate, 2 * sample_rate, 2, 16))
    data_chunk = pack_chunk(b"data", samples.astype("<i2").tobytes())
    path.write_bytes(pack_chunk(b"RIFF", b"WAVE" + format_chunk + before + data_chunk + after))
    return path


def write_audiomoth(path, triggers, last_size=5000, comment=TRIGGERED_COMMENT, is_expanded=False):
    """Write one buffer per item of `triggers` as the firmware does, and return the expected samples."""
    sizes = [BUFFER_SAMPLES - HEADER_SAMPLES, *[BUFFER_SAMPLES] * (len(triggers) - 2), last_size]
    buffers = [SAMPLES[:size] * trigger for size, trigger in zip(sizes, triggers, strict=True)]
    stored = []
    block_count = 0
    for buffer in buffers:
        if not is_expanded and len(buffer) == BUFFER_SAMPLES and not buffer.any():
            block_count += BUFFER_SAMPLES // 256
            continue
        if block_count:
            stored.append([1 if block_count >> bit & 1 else -1 for bit in range(32)] + [0] * 224)
        block_count = 0
        stored.append(buffer)
    write_wav(path, np.concatenate(stored), before=pack_chunk(b"LIST", comment.ljust(436, b"\0")))
    return np.concatenate(buffers)


@pytest.mark.parametrize("is_expanded", [False, True])
@pytest.mark.parametrize("last_size", [100, 5000])
@pytest.mark.parametrize("triggers", [(0, 0, 0, 0), (0, 1, 1, 0), (1, 0, 0, 1), (0, 0, 1, 0, 0), (1, 1, 1)])
def test_untriggered_buffers_are_skipped_intervals(tmp_path, triggers, last_size, is_expanded):
    path = tmp_path / "renamed.wav"
    expected = write_audiomoth(path, triggers, last_size, is_expanded=is_expanded)
    skipped_mask = np.zeros(len(expected), bool)
    for start, stop in read_audio_header(path).skipped_intervals:
        skipped_mask[round(start * SAMPLE_RATE) : round(stop * SAMPLE_RATE)] = True
    np.testing.assert_array_equal(skipped_mask, expected == 0)
    np.testing.assert_array_equal(read_audio(path)[0], expected / 32768)


def test_zeros_in_continuous_recording_are_not_skipped(tmp_path):
    path = tmp_path / "20240601_220000.WAV"
    write_audiomoth(path, (0, 1, 0), comment=b"Recorded by AudioMoth.")
    assert read_audio_header(path).skipped_intervals == []


def test_never_triggered_file_yields_only_skipped_frames(tmp_path):
    path = tmp_path / "20240601_220000T.WAV"
    duration = len(write_audiomoth(path, (0, 0, 0))) / SAMPLE_RATE
    monitor = SimpleNamespace(labels=["irregular"], hop_seconds=0.1, create_stream=lambda *_: None)
    results = list(analyze_triggered_file(monitor, path, SAMPLE_RATE, None, False, 10))
    assert all(isinstance(result, SkippedResult) and not result.events for result in results)
    assert sum(len(result.novelty) for result in results) == int(duration / 0.1)


def pack_wamd(fields):
    return pack_chunk(b"wamd", b"".join(struct.pack("<HI", key, len(value)) + value for key, value in fields.items()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (b"2024-06-01 22:00:00+01:00", "2024-06-01T22:00:00+01:00"),
        (b"2024-06-01 22:00:00.250-3:00\0", "2024-06-01T22:00:00.250000-03:00"),
        (b"2024-06-01 22:00:00", "2024-06-01T22:00:00"),
    ],
)
def test_wamd_provides_recording_rate_start_and_device(tmp_path, text, expected):
    voice_note = bytes(70_001)
    chunk = pack_wamd({0: b"\1\0", 0x0D: voice_note, 2: b"S4A1", 5: text, 0x0F: b"\x0a\0"})
    path = write_wav(tmp_path / "a.wav", after=chunk, sample_rate=25_600)
    header = read_audio_header(path)
    assert (header.start.isoformat(), header.device, header.time_expansion) == (expected, "S4A1", 10)
    assert read_audio_info(path) == (256_000, 1, len(SAMPLES) / 256_000)


def test_time_expansion_in_both_guano_and_wamd_is_applied_once(tmp_path):
    chunks = pack_wamd({0x0F: b"\x0a\0"}) + pack_chunk(b"guan", b"TE: 10\n")
    assert read_audio_header(write_wav(tmp_path / "a.wav", after=chunks)).sample_rate == 10 * SAMPLE_RATE


@pytest.mark.parametrize(
    ("riff_size", "data_size", "zero_count"),
    [(80_036, 80_044, 0), (80_080, 80_044, 0), (36, 0, 0), (80, 44, 0), (80, 44, 3_000_000)],
)
def test_frontier_labs_wav_with_wrong_sizes_is_read_completely(tmp_path, riff_size, data_size, zero_count):
    samples = np.concatenate([np.zeros(5000, np.int16), SAMPLES[5000:-1], [7]])
    path = write_wav(tmp_path / "a.wav", samples)
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, 4, riff_size)
    struct.pack_into("<I", content, 40, data_size)
    path.write_bytes(content + bytes(zero_count))
    np.testing.assert_array_equal(read_audio(path)[0], samples / 32768)


@pytest.mark.parametrize("sample_count", [100, 8192, 40_000, 600_001])
def test_flac_with_doubled_sample_count_is_read_completely(tmp_path, sample_count):
    path = tmp_path / "a.flac"
    samples = np.resize(SAMPLES, sample_count)
    soundfile.write(path, samples, SAMPLE_RATE)
    content = bytearray(path.read_bytes())
    struct.pack_into(">I", content, 22, 2 * sample_count)
    path.write_bytes(content)
    assert read_audio_info(path).duration == sample_count / SAMPLE_RATE
    np.testing.assert_array_equal(read_audio(path, start=80 / SAMPLE_RATE)[0], samples[80:] / 32768)
    path.write_bytes(content[:-20])
    with pytest.raises(UserError, match="truncated"):
        read_audio(path)


def test_header_stub_is_excluded_from_training(write_files):
    data = write_files({"a.wav": None, "b.flac": b"RIFF" + bytes(149)})
    assert find_recordings(data, DataOptions()).excluded == [("b.flac", "no audio track")]


def test_day_padded_with_space_is_parsed(tmp_path):
    timestamp = Clock().parse_path(tmp_path / "201906 7T095935+1000_REC.flac")
    assert timestamp.time.isoformat() == "2019-06-07T09:59:35+10:00"


def test_unread_audio_track_is_named(tmp_path):
    with av.open(tmp_path / "a.mov", "w") as file:
        for track in [file.add_stream("pcm_s16le", SAMPLE_RATE, layout="mono") for _ in range(2)]:
            frame = av.AudioFrame.from_ndarray(SAMPLES[None], "s16", "mono")
            frame.sample_rate = SAMPLE_RATE
            frame.time_base = Fraction(1, SAMPLE_RATE)
            frame.pts = 0
            file.mux([*track.encode(frame), *track.encode(None)])
    with pytest.warns(UserWarning, match=r"a\.mov has 2 audio tracks.*Not read: track 2"):
        assert read_audio(tmp_path / "a.mov").shape == (1, len(SAMPLES))


@pytest.mark.parametrize(
    ("name", "message"), [("a.w4v", "W4V.*Kaleidoscope"), ("a.WAC", "WAC.*Kaleidoscope"), ("a.sud", "SUD.*Host")]
)
def test_proprietary_format_is_named_with_its_converter(write_files, name, message):
    data = write_files({name: b"\1\2"})
    with pytest.raises(UserError, match=message):
        read_audio(data / name)
    with pytest.raises(UserError, match=message):
        find_audio([data])
    for path in (data, data / name):
        with pytest.raises(UserError, match=message):
            find_recordings(path, DataOptions())
    (note,) = find_recordings(write_files({"a.wav": None}), DataOptions()).notes
    assert "convert it to WAV" in note
