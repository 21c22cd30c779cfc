"""Start times of recordings, and grouping of consecutive files."""

import os
import struct
from datetime import UTC, datetime, timedelta
from pathlib import PurePath
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import soundfile

from mdetorch.errors import UserError
from mdetorch.inference.summary import compute_period_onsets
from mdetorch.io.audio import find_audio
from mdetorch.io.clock_time import Clock
from mdetorch.io.consecutive import FileTimeline

SAMPLE_RATE = 1000
BERLIN = ZoneInfo("Europe/Berlin")


def write_recording(path, seconds=10, chunk=None, sample_rate=SAMPLE_RATE):
    """Write a silent WAV file. `chunk` is the ID and the content of a metadata chunk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.zeros(round(seconds * sample_rate), np.int16), sample_rate, "PCM_U8", format="WAV")
    if chunk:
        chunk_id, content = chunk
        content += b"\0" * (len(content) % 2)
        body = path.read_bytes()[8:] + chunk_id + struct.pack("<I", len(content)) + content
        path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)


def create_audiomoth_chunk(text, serial="24E144085F256163"):
    comment = f"Recorded at {text} by AudioMoth {serial} at medium gain.".encode().ljust(256, b"\0")
    return b"LIST", b"INFOICMT" + struct.pack("<I", len(comment)) + comment


def create_bext_chunk(text, time_reference=0):
    return b"bext", struct.pack("<256x32s32x18sQ256x", b"Field recorder", text.encode(), time_reference)


def create_guano_chunk(text):
    return b"guan", f"GUANO|Version:1.0\nTimestamp: {text}\n".encode()


def create_timeline(directory, **settings):
    return FileTimeline(find_audio([directory]), Clock(**settings))


def format_starts(timeline):
    return [file.start and file.start.isoformat() for file in timeline.files]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("S4A03895_20190522_001500.wav", "2019-05-22T00:15:00"),
        ("SM3_0+1_20190522$001500.wav", "2019-05-22T00:15:00"),
        ("20190522_001500T.WAV", "2019-05-22T00:15:00"),
        ("PAM_20190522_001500_000.wav", "2019-05-22T00:15:00"),
        ("20190522_001500-0001.wav", "2019-05-22T00:15:00"),
        ("20190522_001500Zoo (1).wav", "2019-05-22T00:15:00"),
        ("pump 2019-05-22 00.15.00.m4a", "2019-05-22T00:15:00"),
        ("2019-05-22-birdnet-00:15:00.wav", "2019-05-22T00:15:00"),
        ("cam20190522001500.mp4", "2019-05-22T00:15:00"),
        ("6075.190522001500.wav", "2019-05-22T00:15:00"),
        ("20190522T001500+1000_REC.flac", "2019-05-22T00:15:00+10:00"),
        ("site_20190522_001500(-0330).wav", "2019-05-22T00:15:00-03:30"),
        ("2019-05-22-00-15-00-UTC.wav", "2019-05-22T00:15:00+00:00"),
        ("AMAR.20190522T001500.250Z.wav", "2019-05-22T00:15:00.250000+00:00"),
        ("5CE49484.WAV", "2019-05-22T00:15:00+00:00"),
        ("20190231_001500.wav", None),
        ("20190522_001500_20190522_011500.wav", None),
        ("190522_001500.wav", None),
        ("50000001.wav", None),
    ],
)
def test_time_is_parsed_from_known_file_name_formats(name, expected):
    path_timestamp = Clock().parse_path(PurePath(name))
    assert (path_timestamp and path_timestamp.time.isoformat()) == expected


@pytest.mark.parametrize(
    ("chunk", "expected"),
    [
        (create_audiomoth_chunk("22:10:05 01/06/2024 (UTC)"), "2024-06-01T22:10:05+00:00"),
        (create_audiomoth_chunk("22:10:05 01/06/2024 (UTC+10)"), "2024-06-01T22:10:05+10:00"),
        (create_audiomoth_chunk("22:10:05.250 01/06/2024 (UTC-3:30)"), "2024-06-01T22:10:05.250000-03:30"),
        (create_guano_chunk("2024-06-01 22:10:05-4:00"), "2024-06-01T22:10:05-04:00"),
        (create_guano_chunk("2024-06-01T22:10:05"), "2024-06-01T22:10:05"),
        (create_guano_chunk("2024-06-01"), None),
        (create_guano_chunk("0001-01-01T00:00:00Z"), None),
        (create_bext_chunk("2024:06:0122-10-05", 7), "2024-06-01T22:10:05"),
        (create_bext_chunk("2024-06-0100:00:05", 5500), "2024-06-01T00:00:05.500000"),
        (create_bext_chunk("0000-00-0000:00:00"), None),
        (None, None),
    ],
)
def test_start_comes_from_metadata_and_never_from_modification_time(tmp_path, chunk, expected):
    write_recording(tmp_path / "a.wav", chunk=chunk)
    os.utime(tmp_path / "a.wav", (1.7e9, 1.7e9))
    assert format_starts(create_timeline(tmp_path)) == [expected]


def test_timezone_localizes_naive_times_and_converts_aware_times(tmp_path):
    write_recording(tmp_path / "20240601_220000.wav")
    write_recording(tmp_path / "a.wav", chunk=create_audiomoth_chunk("22:00:00 01/06/2024 (UTC)"))
    timeline = create_timeline(tmp_path, timezone="Europe/Berlin")
    assert format_starts(timeline) == ["2024-06-01T22:00:00+02:00", "2024-06-02T00:00:00+02:00"]
    assert format_starts(create_timeline(tmp_path, timezone="UTC-5")) == [
        "2024-06-01T22:00:00-05:00",
        "2024-06-01T17:00:00-05:00",
    ]


def test_time_format_matches_directories_and_overrides_metadata(tmp_path):
    write_recording(tmp_path / "01.06.24" / "take 2200.wav", chunk=create_bext_chunk("2025-01-0100:00:00"))
    assert format_starts(create_timeline(tmp_path, time_format="%d.%m.%y/take %H%M")) == ["2024-06-01T22:00:00"]


def test_conflicting_missing_and_overlapping_times_are_reported(tmp_path):
    write_recording(tmp_path / "20240601_220000.wav", chunk=create_bext_chunk("2025-01-0100:00:00"))
    write_recording(tmp_path / "20240602_220000.wav", chunk=create_guano_chunk("2024-06-02T20:00:00Z"))
    write_recording(tmp_path / "x_20240601_220000.wav", 20)
    write_recording(tmp_path / "x_20240601_220010.wav")
    write_recording(tmp_path / "z.wav")
    warnings = create_timeline(tmp_path).format_warnings(times_expected=False)
    assert [warning.rpartition(": ")[2] for warning in warnings] == [
        "20240601_220000.wav.",
        "z.wav.",
        "x_20240601_220010.wav.",
    ]


@pytest.mark.parametrize(
    "settings",
    [{"timezone": zone} for zone in ("Berlin", "Europe", "", "../x", "UTC+25")]
    + [{"time_format": text} for text in ("%H%M%S", "%Y%m%d%H%Q", "%Y%m%d%H%H", "yyyymmdd")]
    + [{"join_within": -1}],
)
def test_invalid_clock_settings_are_rejected(settings):
    with pytest.raises(UserError, match=r"Give|needs|Set --join-within"):
        Clock(**settings)


AUDIOMOTH_CHUNK = create_audiomoth_chunk("22:00:00 01/06/2024 (UTC)")


@pytest.mark.parametrize(
    ("first", "second", "sequence_count"),
    [
        (["a_20240601_220000.wav", 10.6], ["a_20240601_220010.wav"], 1),
        (["20240601/20240601_235950.wav"], ["20240602/20240602_000000.wav"], 1),
        (
            ["R0009_Tr1.wav", 10, create_bext_chunk("2024-06-0122:00:00")],
            ["R0010_Tr1.wav", 10, create_bext_chunk("2024-06-0122:00:10")],
            1,
        ),
        (
            ["R0009_Tr1.wav", 10, create_bext_chunk("2024-06-0122:00:00")],
            ["R0010_Tr2.wav", 10, create_bext_chunk("2024-06-0122:00:10")],
            2,
        ),
        (["1.wav", 10, AUDIOMOTH_CHUNK], ["2.wav", 10, create_audiomoth_chunk("22:00:10 01/06/2024 (UTC)")], 1),
        (
            ["1.wav", 10, AUDIOMOTH_CHUNK],
            ["2.wav", 10, create_audiomoth_chunk("22:00:10 01/06/2024 (UTC)", "0" * 16)],
            2,
        ),
        (["a_20240601_220000.wav", 9], ["a_20240601_220010.wav"], 2),
        (["a_20240601_220000.wav"], ["b_20240601_220010.wav"], 2),
        (["north/20240601_220000.wav"], ["south/20240601_220010.wav"], 2),
        (["20240601_220000.wav"], ["20240601_220010.wav", 10, None, 2 * SAMPLE_RATE], 2),
        (["20240601_220000.wav", 0.4], ["20240601_220001.wav", 0.4], 2),
        (["part1.wav"], ["part2.wav"], 2),
    ],
)
def test_only_adjacent_files_of_one_recorder_are_joined(tmp_path, first, second, sequence_count):
    for name, *arguments in (first, second):
        write_recording(tmp_path / name, *arguments)
    assert len(create_timeline(tmp_path).sequences) == sequence_count
    assert len(create_timeline(tmp_path, join_within=0).sequences) == 2


@pytest.mark.parametrize("day", [(2024, 3, 31), (2024, 10, 27)])
def test_sequence_is_continuous_across_daylight_saving(tmp_path, day):
    times = [(datetime(*day, tzinfo=UTC) + timedelta(minutes=25 * index - 30)).astimezone(BERLIN) for index in range(8)]
    for time in times:
        write_recording(tmp_path / f"{time:%Y%m%d_%H%M%S}.wav", 1500)
    timeline = create_timeline(tmp_path, timezone="Europe/Berlin")
    assert [[file.start.isoformat() for file in sequence] for sequence in timeline.sequences] == [
        [time.isoformat() for time in times]
    ]
    assert timeline.format_warnings(times_expected=True) == []


@pytest.mark.parametrize(("day", "cause"), [("20240331", "does not exist"), ("20241027", "twice")])
def test_ambiguous_or_nonexistent_start_is_reported_and_stays_naive(tmp_path, day, cause):
    for hour in "123":
        write_recording(tmp_path / f"{day}_0{hour}0000.wav", 3600)
    timeline = create_timeline(tmp_path, timezone="Europe/Berlin")
    (warning,) = timeline.format_warnings(times_expected=False)
    assert cause in warning
    assert warning.endswith(f": {day}_020000.wav.")
    assert [file.start.tzinfo for file in timeline.files] == [BERLIN, None, BERLIN]


@pytest.mark.parametrize(
    ("start", "every", "hours", "onsets"),
    [
        ((2024, 6, 1, 0, 15), 3600, 2, [0, 0.75, 1.75]),
        ((2024, 6, 1, 1, 0), 3600, 2, [0, 1]),
        ((2024, 6, 1, 0, 15), 4500, 2, [0, 1.25]),
        ((2024, 10, 27, 1, 30), 3600, 3, [0, 0.5, 1.5, 2.5]),
        ((2024, 10, 26, 23, 0), 86_400, 30, [0, 1, 26]),
        ((2024, 3, 30, 23, 0), 86_400, 30, [0, 1, 24]),
    ],
)
def test_summary_periods_align_to_wall_clock(start, every, hours, onsets):
    assert compute_period_onsets(every, 3600 * hours, datetime(*start, tzinfo=BERLIN)) == [
        3600 * onset for onset in onsets
    ]
