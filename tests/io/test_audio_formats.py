"""File formats of recorders, phones and cameras, including files left unfinished by a power failure."""

import shutil
import struct
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mdetorch.errors import UserError
from mdetorch.io.audio import read_audio, read_audio_header, read_audio_info, read_blocks
from mdetorch.io.audio.triggered import read_gap_filled_blocks
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings

SAMPLE_RATE = 16_000
TIMES = np.arange(12 * SAMPLE_RATE) / SAMPLE_RATE
SWEEP = (0.3 * np.sin(2 * np.pi * 300 * TIMES * (1 + TIMES / 4))).astype(np.float32)
SAMPLES = (SWEEP * 32768).astype(np.int16)
deterministic = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))


def encode_media(path, codec, audio=SWEEP, has_video=False, start_seconds=0, sample_rate=SAMPLE_RATE, **options):
    """Write a mono audio track, unless `codec` is None, and 12 s of video if `has_video`."""
    with av.open(path, "w", options=options) as file:
        track = codec and file.add_stream(codec, sample_rate, layout="mono")
        if has_video:
            video = file.add_stream("mpeg4", 1, width=16, height=16)
            for second in range(12):
                video_frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                video_frame.pts = second
                file.mux(video.encode(video_frame))
            file.mux(video.encode(None))
        if track:
            frame = av.AudioFrame.from_ndarray(audio[None], "fltp", "mono")
            frame.sample_rate = sample_rate
            frame.time_base = Fraction(1, sample_rate)
            frame.pts = start_seconds * sample_rate
            file.mux([*track.encode(frame), *track.encode(None)])
    return path


def compute_rms_error(audio, expected):
    return float(np.sqrt(np.mean((audio[: len(expected)] - expected[: len(audio)]) ** 2)))


@pytest.mark.parametrize(
    ("name", "codec", "has_video"),
    [("a.m4a", "aac", False), ("a.m4a", "alac", False), ("a: é.mp4", "aac", True), ("a.mkv", "flac", True)],
)
def test_decoded_audio_track_matches_encoded_signal(tmp_path, name, codec, has_video):
    path = encode_media(tmp_path / name, codec, has_video=has_video)
    decoded = np.hstack(list(read_blocks(path, seconds=0.01)))[0]
    assert read_audio_info(path) == (SAMPLE_RATE, 1, pytest.approx(12, abs=0.07))
    assert compute_rms_error(decoded, SWEEP) < 0.02
    assert compute_rms_error(read_audio(path, start=8, stop=9)[0], decoded[8 * SAMPLE_RATE :]) < 1e-3
    assert read_audio(path, start=8, stop=9).shape == (1, SAMPLE_RATE)
    assert not read_audio(path, start=20).size


def test_delayed_audio_track_is_padded_to_video_start(tmp_path):
    audio = read_audio(
        encode_media(tmp_path / "a.mkv", "flac", SWEEP[: 9 * SAMPLE_RATE], has_video=True, start_seconds=3)
    )[0]
    assert not audio[: 3 * SAMPLE_RATE].any()
    assert compute_rms_error(audio[3 * SAMPLE_RATE :], SWEEP) < 1e-3


def test_missing_frames_warn_and_preserve_later_timing(tmp_path):
    path = encode_media(tmp_path / "a.m4a", "aac")
    content = bytearray(path.read_bytes())
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    path.write_bytes(content)
    with pytest.warns(UserWarning, match=r"a\.m4a lacks \d\.\d s"):
        assert compute_rms_error(read_audio(path)[0, 8 * SAMPLE_RATE :], SWEEP[8 * SAMPLE_RATE :]) < 0.02


def test_each_video_is_used_or_reported_as_skipped(tmp_path):
    encode_media(tmp_path / "camera.mp4", "aac", has_video=True)
    encode_media(tmp_path / "source.mp4", "aac", has_video=True)
    soundfile.write(tmp_path / "source.wav", SWEEP, SAMPLE_RATE)
    with pytest.raises(UserError, match=r"mute\.mp4 has no audio track"):
        read_audio(encode_media(tmp_path / "mute.mp4", None, has_video=True))
    corpus = find_recordings(tmp_path, DataOptions())
    assert [recording.name for recording in corpus.recordings] == ["camera.mp4", "source.wav"]
    assert "mute.mp4" in corpus.format_summary()
    assert "source.mp4" in corpus.format_summary()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[300:],
        lambda content: b"ID3\3\0\0\0\0\0\x0a" + bytes(3000) + content,
        lambda content: content + b"TAG" + bytes(125),
    ],
    ids=["mid-frame", "junk after a tag", "last tag"],
)
def test_mp3_without_length_header_tolerates_leading_and_trailing_junk(tmp_path, corrupt):
    path = encode_media(tmp_path / "a.mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    path.write_bytes(corrupt(path.read_bytes()))
    assert read_audio_info(path).duration == pytest.approx(12, abs=0.15)


def test_opus_at_48_khz_matches_libsndfile(tmp_path):
    path = tmp_path / "a.opus"
    soundfile.write(path, np.tile(SWEEP, 2), 48_000, format="OGG", subtype="OPUS")
    expected = soundfile.read(path, dtype="float32")[0]
    assert read_audio_info(path) == (48_000, 1, 8)
    np.testing.assert_allclose(read_audio(path, start=6)[0], expected[6 * 48_000 :], atol=1e-3)


def test_mp3_in_wav_container_is_decoded(tmp_path):
    assert read_audio_info(encode_media(tmp_path / "a.wav", "libmp3lame")).duration == pytest.approx(12, abs=0.15)


@pytest.mark.parametrize(
    ("file_format", "endian"),
    [
        *((file_format, "FILE") for file_format in ("WAV", "WAVEX", "RF64", "W64", "AIFF", "CAF", "AU", "FLAC")),
        *[("WAV", "BIG"), ("AIFF", "LITTLE"), ("CAF", "LITTLE")],
    ],
)
def test_unclosed_file_is_read_to_its_end(tmp_path, file_format, endian):
    with soundfile.SoundFile(tmp_path / "open", "w", SAMPLE_RATE, 2, "PCM_16", endian, file_format) as file:
        file.write(np.stack([SAMPLES, -SAMPLES], 1))
        path = shutil.copy(tmp_path / "open", tmp_path / f"a.{file_format}")
    audio = read_audio(path)
    buffered_count = 4096 if file_format == "FLAC" else 0  # the FLAC encoder has not written its last frame
    assert audio.shape[1] >= len(SAMPLES) - buffered_count
    np.testing.assert_array_equal(audio * 32768, np.stack([SAMPLES, -SAMPLES])[:, : audio.shape[1]])
    np.testing.assert_array_equal(read_audio(path, start=11), audio[:, 11 * SAMPLE_RATE :])


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.aac", {}), ("a.mka", {"live": "1"}), ("a.m4a", {"movflags": "empty_moov", "frag_duration": "1000000"})],
)
def test_truncated_streaming_format_returns_available_audio(tmp_path, name, options):
    path = encode_media(tmp_path / name, "aac", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert read_audio_info(path).duration == pytest.approx(6, abs=1.5)


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart"}])
def test_truncated_m4a_is_rejected(tmp_path, options):
    path = encode_media(tmp_path / "a.m4a", "aac", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=r"a\.m4a is truncated"):
        read_audio(path)


def test_playlist_with_audio_suffix_is_rejected(tmp_path):
    encode_media(tmp_path / "b.m4a", "aac")
    (tmp_path / "a.m4a").write_text("ffconcat version 1.0\nfile b.m4a\n")
    with pytest.raises(UserError, match="unsupported format"):
        read_audio(tmp_path / "a.m4a")


def test_ffmpeg_decoder_enforces_limits_and_uses_constant_memory(tmp_path):
    with pytest.raises(UserError, match="sample rate"):
        read_audio_info(encode_media(tmp_path / "a.mka", "pcm_s16le", sample_rate=3_000_000))
    path = encode_media(tmp_path / "a.mka", "flac", np.tile(SWEEP, 5))
    tracemalloc.start()
    sample_count = sum(block.shape[1] for block in read_blocks(path, seconds=0.1))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample_count == 5 * len(SWEEP)
    assert peak_bytes < SWEEP.nbytes


def write_guano_wav(path, text, sample_rate):
    soundfile.write(path, SAMPLES, sample_rate)
    content = path.read_bytes() + b"guan" + struct.pack("<I", len(text)) + text.encode()
    path.write_bytes(content[:4] + struct.pack("<I", len(content) - 8) + content[8:])
    return path


@pytest.mark.parametrize(
    ("text", "sample_rate"),
    [("TE:10\nSamplerate:250000", 25_000), ("TE: 10\r\n", 25_000), ("TE:10\nSamplerate:250000", 250_000)],
)
def test_guano_provides_recording_rate_and_start(tmp_path, text, sample_rate):
    path = write_guano_wav(
        tmp_path / "20200101_000000.wav", f"GUANO|Version:1.0\nTimestamp:2024-06-01T22:10:00+01:00\n{text}", sample_rate
    )
    assert read_audio_info(path) == (250_000, 1, len(SAMPLES) / 250_000)
    assert read_audio_header(path).start.isoformat() == "2024-06-01T22:10:00+01:00"


def test_time_expansion_beyond_sample_rate_limit_is_rejected(tmp_path):
    with pytest.raises(UserError, match="sample rate"):
        read_audio_info(write_guano_wav(tmp_path / "a.wav", "TE:1000\n", SAMPLE_RATE))


@settings(deterministic, max_examples=30)
@given(st.lists(st.integers(0, 23), unique=True, min_size=2, max_size=8), st.floats(0, 12))
def test_triggered_file_preserves_sample_times(tmp_path, write_triggered, edges, start):
    edges = np.sort(edges[: len(edges) // 2 * 2]).reshape(-1, 2) / 2
    path = tmp_path / f"{edges.sum()}{len(edges)}_20240601_220000T.WAV"
    expected = SAMPLES / 32768
    skipped_intervals = write_triggered(path, SAMPLES, SAMPLE_RATE, edges)
    for onset, offset in skipped_intervals:
        expected[round(onset * SAMPLE_RATE) : round(offset * SAMPLE_RATE)] = 0
    assert read_audio_header(path).skipped_intervals == skipped_intervals
    np.testing.assert_array_equal(read_audio(path, start=start)[0], expected[round(start * SAMPLE_RATE) :])
    filled = np.hstack(list(read_gap_filled_blocks(path, None, 1)))[0]
    recorded_mask = expected != 0
    assert np.array_equal(filled[recorded_mask], expected[recorded_mask])
    assert (filled == 0).mean() < 0.01
    assert [event[:3] for event in find_recordings(path, DataOptions()).recordings[0].events] == [
        (*interval, "ignore") for interval in skipped_intervals
    ]


def test_marker_beyond_gap_limit_is_rejected(tmp_path, write_triggered):
    write_triggered(tmp_path / "20240601_220000T.WAV", SAMPLES, SAMPLE_RATE, [(1, 3e7)])
    with pytest.raises(UserError, match="days without audio is over the limit"):
        read_audio_info(tmp_path / "20240601_220000T.WAV")


@pytest.mark.filterwarnings("ignore:.*(damaged|its audio ends|lacks)")
@settings(deterministic, max_examples=300)
@given(
    st.sampled_from(["WAV", "RF64", "W64", "AIFF", "CAF", "AU"]),
    st.dictionaries(st.integers(4, 110), st.sampled_from([0, 1, 127, 255]), max_size=3),
    st.integers(1, 5000),
)
def test_corrupt_header_returns_finite_audio_or_error_with_file_name(tmp_path, file_format, byte_changes, size):
    soundfile.write(tmp_path / "a.wav", SAMPLES[:200], SAMPLE_RATE, format=file_format)
    content = bytearray((tmp_path / "a.wav").read_bytes())
    for index, value in byte_changes.items():
        content[index] = value
    (tmp_path / "a.wav").write_bytes(content[:size])
    try:
        assert np.isfinite(read_audio(tmp_path / "a.wav")).all()
    except UserError as error:
        assert "a.wav" in str(error)
