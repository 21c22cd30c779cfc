"""Label files of other tools, each in the layout that the documentation or source code of the tool specifies."""

import csv
import datetime
import io
import json
import struct

import numpy as np
import openpyxl
import pympi
import pytest
import scipy.io
import soundfile

from mdetorch.errors import UserError
from mdetorch.io.clips import find_clips
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings

AUDIO = None  # `write_files` writes 10 s of audio for this value
EVENTS = [(2.0, 2.75, "owl"), (6.0, 6.5, "tree frog")]
OWL_EVENTS = EVENTS[:1]
RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"
BIRDNET_HEADER = f"{RAVEN_HEADER}\tCommon Name\tSpecies Code\tConfidence\tBegin Path\tFile Offset (s)"


def load_events(data, **options):
    corpus = find_recordings(data, DataOptions(**options))
    return {
        recording.name: [(event.onset, event.offset, event.label) for event in recording.events]
        for recording in corpus.recordings
    }


def format_table(header, row_template):
    rows = [
        row_template.format(onset, offset, label, n=number, length=offset - onset)
        for number, (onset, offset, label) in enumerate(EVENTS, 1)
    ]
    return header + "".join(rows)


def save_to_bytes(save):
    content = io.BytesIO()
    save(content)
    return content.getvalue()


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return save_to_bytes(workbook.save)


def build_regions(events=EVENTS):
    return [{"start": onset, "end": offset, "channel": 0, "labels": [label]} for onset, offset, label in events]


def build_task(audio="/data/upload/3/5f2a90c1-a.wav", events=EVENTS, **fields):
    result = [{"type": "labels", "value": value} for value in build_regions(events)]
    return {"id": 1, "data": {"audio": audio}, "annotations": [{"result": result, "was_cancelled": False}], **fields}


def format_label_studio_csv():
    text = io.StringIO()
    header = ["annotation_id", "annotator", "audio", "id", "label", "lead_time"]
    csv.writer(text).writerows([header, [4, 1, "/data/upload/3/5f2a90c1-a.wav", 1, json.dumps(build_regions()), 3.5]])
    return text.getvalue()


def format_batdetect_json(expansion=1, **fields):
    calls = [
        {"start_time": onset / expansion, "end_time": offset / expansion, "class": label}
        for onset, offset, label in EVENTS
    ]
    return json.dumps({"id": "a.wav", "time_exp": expansion, "annotation": calls, **fields})


def format_svl(points):
    model = '<model id="1" name="" sampleRate="8000" type="sparse" dimensions="2" dataset="0" subtype="box"/>'
    rows = "".join(
        f'<point frame="{8000 * onset:.0f}" value="300" duration="{8000 * (offset - onset):.0f}" '
        f'extent="90" label="{label}"/>'
        for onset, offset, label in points
    )
    prolog = '<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE sonic-visualiser>\n'
    return f'{prolog}<sv><data>{model}<dataset id="0" dimensions="2">{rows}</dataset></data><display/></sv>'


CHRONOLOGICAL_TEXTGRID = """"Praat chronological TextGrid text file"
0 10   ! Time domain.
2   ! Number of tiers.
"TextTier" "peaks" 0 10
"IntervalTier" "calls" 0 10

! calls:
2 0 2
    ""
2 2 2.75
    "owl"
! peaks:
1 2.5
    "loud"
2 6 6.5
    "tree frog"
"""
KALEIDOSCOPE_HEADER = "INDIR,FOLDER,IN FILE*,CHANNEL,OFFSET,DURATION,DATE,TIME,AUTO ID*,MANUAL ID\n"
FORMAT_CASES = [
    ("Label Studio", "project-3-at-2024.json", json.dumps([build_task()])),
    ("Label Studio", "export.json", json.dumps([build_task("/data/local-files/?d=audio%20files/a.wav")])),
    ("Label Studio", "export.json", json.dumps([build_task("https://example.org/bucket/a.wav?signature=x.y")])),
    ("Label Studio", "min.json", json.dumps([{"audio": "s3://b/a.wav", "id": 1, "label": build_regions()}])),
    ("Label Studio", "project-3.csv", format_label_studio_csv()),
    ("BatDetect2", "a.wav.json", format_batdetect_json(annotated=True)),
    ("BatDetect2", "a.wav.json", format_batdetect_json(10)),
    ("Sonic Visualiser", "a.svl", format_svl(EVENTS)),
    ("Sonic Visualiser", "a.xml", format_svl(EVENTS)),
    ("Praat", "a.TextGrid", CHRONOLOGICAL_TEXTGRID),
    (
        "ELAN",
        "a.txt",
        format_table("", "calls\t\t00:00:0{0:.3f}\t{0}\t00:00:0{1:.3f}\t{1}\t00:00:0{length:.3f}\t{length}\t{2}\n"),
    ),
    ("ELAN", "a.txt", format_table('"#file:///C:/a.wav -- offset: 0"\n\n', "calls\tKim\t{0}\t{1}\t{length}\t{2}\n")),
    ("ELAN", "a.txt", "calls\t\t2000\t2750\towl\ncalls\t\t6000\t6500\ttree frog\n"),
    ("ELAN", "a.csv", format_table("", '"calls","",{0},{1},{length},"{2}"\n')),
    ("ELAN", "all.txt", format_table("", "calls\t{0}\t{1}\t{length}\t{2}\ta.eaf\tC:/work/a.eaf\n")),
    ("ELAN", "a.txt", format_table("Begin Time - ss.msec\tEnd Time - ss.msec\tcalls\n", "{0}\t{1}\t{2}\n")),
    (
        "'MANUAL ID'",
        "id.csv",
        format_table(KALEIDOSCOPE_HEADER, "D:\\site,,a.wav,0,{0},{length},2024-05-01,05:30:02,bat,{2}\n"),
    ),
    (
        "DAS",
        "a_annotations.csv",
        format_table("name,start_seconds,stop_seconds,channel\nx,,,-1\ny,,0.0,-1\n", "{2},{0},{1},-1\n"),
    ),
    (
        "'Species Code'",
        "a.txt",
        format_table(f"{RAVEN_HEADER}\tSpecies Code\tCall Type\n", "{n}\tS\t1\t{0}\t{1}\t0\t9\t{2}\tsong\n"),
    ),
    ("few-shot", "a.csv", "Audiofilename,Starttime,Endtime,owl,tree frog\na.wav,2,2.75,POS,UNK\na.wav,6,6.5,NEG,POS\n"),
    ("label from 'label'", "a.xlsx", build_workbook(events=[["Site 4"], [], ["onset", "offset", "label"], *EVENTS])),
    (
        "'Species'",
        "all.xlsx",
        build_workbook(
            notes=[["by ear"]], calls=[["File", "From", "To", "Species"], *(["a.wav", *row] for row in EVENTS)]
        ),
    ),
]


@pytest.mark.parametrize(("format", "name", "content"), FORMAT_CASES, ids=[name for _, name, _ in FORMAT_CASES])
def test_format_is_parsed_and_named_in_summary(write_files, format, name, content):
    data = write_files({"a.wav": AUDIO, name: content})
    assert load_events(data) == load_events(name) == {"a.wav": EVENTS}
    assert format in find_recordings(data, DataOptions()).format_summary()
    if isinstance(content, str) and "<?xml" not in content:
        write_files({name: content.replace("\n", "\r\n").encode("utf-16")})
        assert load_events(data) == {"a.wav": EVENTS}


def test_eaf_written_by_pympi_is_parsed(write_files):
    data = write_files({"x/a b.wav": AUDIO})
    document = pympi.Elan.Eaf()
    document.add_linked_file("file:///C:/work/a%20b.wav", mimetype="audio/x-wav", time_origin=500)
    for onset, offset, label in EVENTS:
        document.add_annotation("default", round(1000 * onset) - 500, round(1000 * offset) - 500, label)
    document.to_file(data / "second pass.eaf")
    assert load_events(data) == {"x/a b.wav": EVENTS}
    document.add_linguistic_type("remark", "Symbolic_Association", False)
    document.add_tier("sex", "remark", "default")
    document.add_ref_annotation("sex", "default", 1600, "male")
    (data / "second pass.eaf").unlink()
    document.to_file(data / "second pass.eaf")
    with pytest.raises(UserError, match=r"1 'default', 2 'sex'.*data\.tier"):
        load_events(data)
    assert load_events(data, tier="sex") == {"x/a b.wav": [(2, 2.75, "male")]}
    assert load_events(data, tier="all") == {"x/a b.wav": [(2, 2.75, "male"), *EVENTS]}


def test_rttm_covers_multiple_recordings(write_files):
    rows = (
        ";; by ear\nSPKR-INFO a.1 1 <NA> <NA> <NA> unknown owl <NA> <NA>\n"
        "SPEAKER a.1 1 2.00 0.75 <NA> <NA> owl <NA> <NA>\n"
        "NON-SPEECH b 1 1 2 <NA> music <NA> <NA>\nNOSCORE b 1 5 1 <NA> <NA> <NA> <NA> <NA>\n"
    )
    data = write_files({"a.1.wav": AUDIO, "b.wav": AUDIO, "dev.rttm": rows})
    assert load_events(data) == {"a.1.wav": OWL_EVENTS, "b.wav": [(1, 3, "music"), (5, 6, "ignore")]}


@pytest.mark.parametrize("name", ["a.wav.not.mat", "a.cbin.not.mat"])
@pytest.mark.parametrize("count", [0, 1, 2])
def test_not_mat_is_parsed(write_files, name, count):
    fields = {"onsets": np.c_[[2000.0, 6000][:count]], "offsets": np.c_[[2750.0, 6500][:count]], "labels": "ie"[:count]}
    data = write_files({"a.wav": AUDIO, name: save_to_bytes(lambda file: scipy.io.savemat(file, fields))})
    assert load_events(data) == {"a.wav": [(2, 2.75, "i"), (6, 6.5, "e")][:count]}


def test_workbook_cells_are_read_as_displayed(write_files):
    rows = [["start", "end", "class"], [datetime.time(0, 0, 2), datetime.timedelta(seconds=2.75), 7], [3, 4, 'a\t"b"']]
    data = write_files({"a.wav": AUDIO, "a.xlsx": build_workbook(one=rows, two=[rows[0], [5, 6, "01"]])})
    with pytest.raises(UserError, match=r"sheets 1 'one', 2 'two'.*data\.tier"):
        load_events(data)
    assert load_events(data, tier="one") == {"a.wav": [(2, 2.75, "7"), (3, 4, 'a "b"')]}
    assert load_events(data, tier="2") == {"a.wav": [(5, 6, "01")]}


def test_clip_table_is_read_from_workbook(write_files):
    data = write_files(
        {"a.wav": AUDIO, "clips.xlsx": build_workbook(clips=[["path", "label", "fold"], ["a.wav", "dog", 1]])}
    )
    clips = find_clips(data, DataOptions())
    assert [(clip.label, clip.group, clip.fold) for clip in clips] == [("dog", "a.wav", "1")]


def test_workbook_over_cell_limit_is_rejected(write_files):
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = "x"
    with pytest.raises(UserError, match="over the limit"):
        load_events(write_files({"a.wav": AUDIO, "a.xlsx": save_to_bytes(workbook.save)}))


def test_label_studio_handles_empty_cancelled_and_predicted_tasks(write_files):
    cancelled = build_task("c.wav", annotations=[{"result": [], "was_cancelled": True}])
    predicted = build_task("d.wav", annotations=[], predictions=build_task()["annotations"])
    tasks = [build_task("/data/upload/1/00c0ffee-night_1.wav"), build_task("b.wav", []), cancelled, predicted]
    data = write_files(
        {**dict.fromkeys(["night (1).wav", "b.wav", "c.wav", "d.wav"]), "project.json": json.dumps(tasks)}
    )
    assert load_events(data) == {"b.wav": [], "night (1).wav": EVENTS}
    assert load_events(data, use_detections=True)["d.wav"] == EVENTS


def test_label_studio_conflicting_annotations_require_ground_truth(write_files):
    task = build_task(annotations=build_task()["annotations"] + build_task(events=OWL_EVENTS)["annotations"])
    with pytest.raises(UserError, match=r"task 1: .*annotations that differ"):
        load_events(write_files({"a.wav": AUDIO, "project.json": json.dumps([task])}))
    task["annotations"][1]["ground_truth"] = True
    assert load_events(write_files({"project.json": json.dumps([task])})) == {"a.wav": OWL_EVENTS}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.Table.1.selections.txt",
            f"{RAVEN_HEADER}\tAnnotation\n1\tS\t1\t2\t2.75\t0\t9\towl\n2\tS\t2\t6\t6.5\t0\t9\ttree frog",
        ),
        ("a_annotations.csv", "name,start_seconds,stop_seconds,channel\nowl,2,2.75,0\ntree frog,6,6.5,1.0"),
        ("id.csv", KALEIDOSCOPE_HEADER + ",,a.wav,0,2,0.75,,,,owl\n,,a.wav,1,6,0.5,,,,tree frog"),
    ],
)
def test_events_are_filtered_by_channel(write_files, name, content):
    data = write_files({name: content})
    soundfile.write(data / "a.wav", np.zeros((10_000, 3)), 1000)
    assert [load_events(data, channel=channel)["a.wav"] for channel in (None, 0, 1)] == [EVENTS, OWL_EVENTS, EVENTS[1:]]
    with pytest.raises(UserError, match=r"No label is for data\.channel=2"):
        load_events(data, channel=2)


PREDICTION_FILES = {
    "a.BirdNET.selection.table.txt": format_table(
        BIRDNET_HEADER + "\n", "{n}\tS\t1\t{0}\t{1}\t0\t9\t{2}\tc\t0.9\tD:\\x\\a.wav\t{0}\n"
    ),
    "a.BirdNET.results.txt": format_table("", "{0}\t{1}\t{2}\t0.9000\n"),
    "combined.csv": format_table(
        "Start (s),End (s),Scientific name,Common name,Confidence,File\n", "{0},{1},S,{2},0.9,a.wav\n"
    ),
    "a.wav.csv": format_table("id,det_prob,start_time,end_time,class,class_prob\n", "{n},0.9,{0},{1},{2},0.8\n"),
    "a.wav.json": format_batdetect_json(annotated=False),
    "id.csv": format_table(KALEIDOSCOPE_HEADER, "D:\\site,,a.wav,0,{0},{length},,,{2},\n"),
}


@pytest.mark.parametrize("name", PREDICTION_FILES)
def test_predictions_require_opt_in(write_files, name):
    data = write_files({"a.wav": AUDIO, "b.wav": AUDIO, name: PREDICTION_FILES[name]})
    with pytest.raises(UserError, match=r"unreviewed detector output.*data\.use_detections"):
        load_events(data)
    assert load_events(data, use_detections=True) == load_events(data, labels=name) == {"a.wav": EVENTS}
    assert load_events(write_files({"b.txt": "2\t2.75\towl"})) == {"b.wav": OWL_EVENTS}
    assert "unedited detector output" in find_recordings(data, DataOptions()).excluded[0].reason


def test_birdnet_nocall_is_background_and_parameter_file_is_skipped(write_files):
    files = {
        "a.BirdNET.selection.table.txt": f"{BIRDNET_HEADER}\n1\tS\t1\t0\t3\t0\t9\tnocall\tnocall\t1.0\ta.wav\t0\n",
        "BirdNET_analysis_params.csv": "File splitting duration,Segment length,Sample rate\n600,3.0,48000\n",
    }
    assert load_events(write_files({"a.wav": AUDIO, **files}), use_detections=True) == {"a.wav": []}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "start,end,Common Name,Confidence,Valid\n2,2.75,owl,.9,Y\n4,5,loon,.1,0\n2,4,wren,.5,\n"),
        ("a.txt", "start,end,Common Name,Confidence,Annotation\n2,2.75,loon,.9,owl\n2,4,wren,.5,\n"),
        (
            "id.csv",
            KALEIDOSCOPE_HEADER + ",,a.wav,0,2,0.75,,,loon,owl\n,,a.wav,0,4,1,,,loon,Noise\n,,a.wav,0,2,2,,,wren,\n",
        ),
    ],
)
def test_rejected_row_is_dropped_and_unreviewed_row_is_ignored(write_files, name, content):
    data = write_files({"a.wav": AUDIO, name: content})
    assert load_events(data) == load_events(data, labels=name) == {"a.wav": [*OWL_EVENTS, (2.75, 4, "ignore")]}


def test_few_shot_unk_becomes_ignore_event(write_files):
    data = write_files({"a.wav": AUDIO, "a.csv": "Audiofilename,Starttime,Endtime,Q\na.wav,2,3,POS\na.wav,4,5,UNK\n"})
    assert load_events(data) == {"a.wav": [(2, 3, "Q"), (4, 5, "ignore")]}


WHOLE_RECORDING_LABELS = [(0, 10, "frog"), (0, 10, "owl")]
CHOICES_TASK = build_task(
    "a.wav", annotations=[{"result": [{"type": "choices", "value": {"choices": ["owl", "frog"]}}]}]
)


@pytest.mark.parametrize(
    ("name", "content", "weak", "ignored"),
    [
        ("train.tsv", "filename\tevent_labels\na.wav\towl,frog\n", WHOLE_RECORDING_LABELS, [(0, 10)]),
        ("labels.csv", "file,owl,frog,loon,notes\na.wav,1,1.0,0,windy\n", WHOLE_RECORDING_LABELS, [(0, 10)]),
        ("project.json", json.dumps([CHOICES_TASK]), WHOLE_RECORDING_LABELS, [(0, 10)]),
        ("x.csv", "file,start_time,end_time,owl\na.wav,0,3,1\na.wav,3,6,0\n", [(0, 3, "owl")], [(0, 3), (6, 10)]),
    ],
)
def test_weak_label_intervals_become_ignore_events(write_files, name, content, weak, ignored):
    data = write_files({"a.wav": AUDIO, name: content})
    with pytest.raises(UserError, match=r"every label .* is a point label or a weak label"):
        load_events(data)
    corpus = find_recordings(write_files({"b.wav": AUDIO, "b.txt": "2\t2.75\towl"}), DataOptions())
    assert [interval[:3] for interval in corpus.recordings[0].weak_labels] == weak
    assert [event[:3] for event in corpus.recordings[0].events] == [(*interval, "ignore") for interval in ignored]
    assert "weak labels" in corpus.format_summary()


def test_timed_events_resolve_whole_recording_weak_label(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": "2\t2.75\towl", "weak.tsv": "filename\tevent_labels\na.wav\towl\n"})
    assert load_events(data) == {"a.wav": OWL_EVENTS}
    write_files({"weak.tsv": "filename\tevent_labels\na.wav\towl,frog\n"})
    assert load_events(data) == {"a.wav": [(0, 2, "ignore"), *OWL_EVENTS, (2.75, 10, "ignore")]}


def test_point_labels_are_kept_and_surrounding_time_is_ignored(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": "2\t2.75\towl\n2.875\t2.875\tpulse\n5\t5\tpulse\n"})
    (recording,) = find_recordings(data, DataOptions()).recordings
    assert [point[:3] for point in recording.point_labels] == [(2.875, 2.875, "pulse"), (5, 5, "pulse")]
    assert load_events(data) == {"a.wav": [*OWL_EVENTS, (2.75, 3.125, "ignore"), (4.75, 5.25, "ignore")]}


def test_playback_times_are_scaled_by_time_expansion(write_files):
    data = write_files({"a.wav": AUDIO, "a.txt": "2\t5\tbat"})
    with (data / "a.wav").open("ab") as file:
        file.write(b"guan" + struct.pack("<I", 6) + b"TE:10\n")
    assert load_events(data) == {"a.wav": [(0.2, 0.5, "bat")]}
    assert load_events(write_files({"a.txt": "onset,offset,label\n0.2,0.5,bat"})) == {"a.wav": [(0.2, 0.5, "bat")]}
    with pytest.raises(UserError, match=r"data\.time_unit=played"):
        load_events(write_files({"a.txt": "onset,offset,label\n2,5,bat"}))
    assert load_events(data, time_unit="played") == {"a.wav": [(0.2, 0.5, "bat")]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"regions": [[1, 2]]}', "not in a supported label format"),
        ("a.wav.jams", "{}", "not in a supported label format"),
        ("a.xml", "<events/>", "not in a supported label format"),
        ("a.mat", b"MATLAB", "not in a supported label format"),
        ("labels/a.xyz", b"\0\1", "not in a supported label format"),
        ("a_checked.pkl", b"\0\1", "not in a supported label format"),
        ("project.json", '[{"data": ', "not valid JSON"),
        ("a.eaf", "<ANNOTATION_DOCUMENT>", "not valid XML"),
        ("a.wav.not.mat", b"MATLAB", "must have equally many onsets"),
        ("a.svl", format_svl([(1, 2, "")]), "point 1: no label"),
        ("a.csv", "name,start_seconds,stop_seconds\nowl,,2.8", "line 2: '' is not a time"),
        ("all.csv", format_label_studio_csv().title() + "5,1,a.wav,2,owl,1", "line 3: the regions are not valid JSON"),
        ("a.rttm", "SPEAKER a 1 x 1 <NA> <NA> owl <NA> <NA>", "line 1: 'x' is not a time"),
        ("a.wav.json", '{"annotation": [{"start_time": NaN, "end_time": 1}]}', "start_time is 'nan'"),
        ("a.csv", "start,end,label,valid\n1,2,owl,perhaps so", "line 2: 'perhaps so' is not a known verdict"),
    ],
)
def test_unparsable_likely_label_file_raises_error(write_files, name, content, message):
    with pytest.raises(UserError, match=message) as error:
        load_events(write_files({"a.wav": AUDIO, name: content}))
    assert name.split("/")[-1] in str(error.value)


def test_unrelated_files_are_skipped_and_named_in_summary(write_files):
    data = write_files({"a.wav": AUDIO, "a.png": b"x", "a.log.xml": "<log/>", "notes.docx": b"PK"})
    assert load_events(data) == {"a.wav": []}
    write_files({"weather.xlsx": build_workbook(may=[[12, 80]], june=[[15, 70]])})
    summary = find_recordings(
        write_files({"a.txt": "2\t2.75\towl", "a.aup3": b"SQLite"}), DataOptions()
    ).format_summary()
    assert all(name in summary for name in ("a.png", "a.log.xml", "notes.docx", "a.aup3", "weather.xlsx"))


def test_repeated_error_is_grouped_into_one_message(write_files):
    files = {f"site {n % 3}/{n}.txt": f"{n + 2}\t1.5\towl\n" for n in range(500)}
    data = write_files({**files, **{name.replace("txt", "wav"): "" for name in files}})
    with pytest.raises(UserError) as error:
        load_events(data)
    headings = [line for line in str(error.value).splitlines() if not line.startswith(" ")]
    assert headings == ["The same error occurs 500 times in 500 files, for example:"] * 2
    assert len(str(error.value).splitlines()) == 8
