"""`find_clips`: classifier data from class directories and from tables."""

import pytest

from mdetorch.errors import UserError
from mdetorch.io.clips import find_clips
from mdetorch.io.options import DataOptions

AUDIO = None  # `write_files` writes 10 s of audio for this value
CLIP_FILES = {"dog/1.wav": AUDIO, "dog/2.wav": AUDIO, "Rain/1.wav": AUDIO}


def load_clips(data, known_labels=(), **options):
    clips = find_clips(data, DataOptions(**options), known_labels)
    return [(f"{clip.path.parent.name}/{clip.path.name}", clip.label, clip.group, clip.fold) for clip in clips]


def test_clips_are_labelled_by_directory_name(write_files):
    data = write_files({**CLIP_FILES, "results.csv": "file,label,score\ndog/1.wav,cat,0.9\n"})
    assert load_clips(data, known_labels=["rain"]) == [
        (name, name[:-6].lower(), name, None) for name in sorted(CLIP_FILES)
    ]


@pytest.mark.parametrize(
    "table",
    [
        "path,label,group,fold\ndog/1.wav,01,x,1\ndog/2.wav,NA,x,1\nRain/1.wav,'=A1,y,2\n",
        "Clips\nFold;Group;Class;File Name\n1.0;X ;01;dog\\1.wav\n1e0;x;NA;2.wav\n2;y;=A1;rain/1.WAV\n2;y;=A1;Rain/1",
    ],
)
def test_clip_table_takes_precedence_over_directories(write_files, table):
    data = write_files({**CLIP_FILES, "clips.csv": table})
    expected = [("dog/1.wav", "01", "x", "1"), ("dog/2.wav", "NA", "x", "1"), ("Rain/1.wav", "=A1", "y", "2")]
    assert load_clips("clips.csv") == load_clips(data) == expected


def test_clip_table_header_is_optional(write_files):
    write_files({**CLIP_FILES, "clips.txt": "dog/1.wav\tbark\n"})
    assert load_clips("clips.txt") == [("dog/1.wav", "bark", "dog/1.wav", None)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "cat/2.wav,cat,x,1\ndog/1.wav,,x,1",
            r"line 2: 'cat/2.wav' matches no.*\n.*line 3: the row has no label",
        ),
        ("1.wav,dog,x,1", "line 2: '1.wav' may refer to"),
        ("dog/1.wav,dog,x,1\ndog/1.wav,cat,x,1", "listed twice"),
        ("dog/1.wav,dog,x,1\ndog/2.wav,dog,x,2", "group 'x' is in folds 1 and 2"),
        ("dog/1.wav,dog,x,1\ndog/2.wav,dog,y,", "line 3: the row has no fold"),
        ("dog/1.wav,dog,x,NaN", "line 2: 'NaN' is not a fold"),
        ("broken.wav,dog,x,1", r"broken\.wav is damaged"),
        ("", "lists no clips"),
    ],
)
def test_invalid_clip_table_raises_error(write_files, rows, message):
    with pytest.raises(UserError, match=message):
        load_clips(write_files({**CLIP_FILES, "broken.wav": "text", "clips.csv": "path,label,group,fold\n" + rows}))


def test_split_directories_and_top_level_files_raise_error(write_files):
    with pytest.raises(UserError, match=r"no class for loose\.wav.*\n.*splits, not classes"):
        load_clips(write_files({"train/dog/1.wav": AUDIO, "test/dog/1.wav": AUDIO, "loose.wav": AUDIO}))
