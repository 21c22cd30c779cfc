"""Parsing of text label files: encodings, separators, layouts and error messages."""

import pytest
from praatio import textgrid

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.io.labels import read_labels
from mdetorch.io.options import DataOptions

EVENTS = [(0.5, 1.25, "pump"), (62.0, 63.5, "café door")]
AUDACITY_TEXT = "0.5\t1.25\tpump\n62\t63.5\tcafé door\n"
CSV_TEXT = "onset,offset,label\n0.5,1.25,pump\n62,63.5,café door\n"
RAVEN_HEADER = "Selection\tView\tChannel\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)\tHigh Freq (Hz)"


@pytest.fixture
def parse_content(tmp_path):
    """Return a function that writes a label file and returns the onset, offset and label of its annotations."""

    def parse_content(content, **options):
        path = tmp_path / "a.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        groups = read_labels(path, DataOptions(**options)).annotations.values()
        return [(item.onset, item.offset, item.label) for annotations in groups for item in annotations]

    return parse_content


@pytest.mark.parametrize("original", [AUDACITY_TEXT, CSV_TEXT], ids=["audacity", "csv"])
@pytest.mark.parametrize(
    "transform",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n\n").strip(),
        lambda text: text.replace("é", "e\u0301").replace(" ", "\u00a0"),
        lambda text: text.replace(",", "\t").replace("\t", ";").replace(".", ","),
        lambda text: text.replace(",", "\t").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("\t", " "),
        lambda text: text.replace(",", "\t").replace("\t", " ").replace(".", ","),
        lambda text: text.replace(",", "\t").replace("\t", "    "),
        lambda text: text.replace(",", "\t").replace("\t", " , "),
        lambda text: text.replace("pump", '"pump"').replace("0.5", "０．５"),
        lambda text: text.replace("62", "1:02").replace("63.5", "00:01:03.500"),
        lambda text: text.replace("0.5", "5e-1").replace("1.25", "1.25 s"),
        lambda text: "Pump room, from start to end\n\n" + text,
        lambda text: "Recorded 2024 10 05 with version 1.2\n" + text,
        lambda text: b"Salle \xe0 pompes\n" + text.encode(),
        lambda text: "# checked\n" + text + "# the end\n",
        lambda text: "```\n" + text + "```\n",
    ],
)
def test_encoding_separator_and_notation_do_not_change_events(parse_content, original, transform):
    assert parse_content(transform(original)) == EVENTS


@pytest.mark.parametrize(
    "content",
    [
        "0.5\t1.25\tpump\n\\\t100.0\t900.0\n62\t63.5\tcafé door\n\\\t-1\t-1\n",
        "0.5\t1.25\tpump\n62 63.5 café door\n",
        "0.5\t1.25\tpump\t0.9\n62\t63.5\tcafé door\t0.8\n",
        "pump,0.5,1.25\ncafé door,62,63.5\n",
        "Anfang;Ende;Art\n0,5;1,25;pump\n62;63,5;café door\n",
        "Class,End Time (s),startTime\npump,1.25,0.5\ncafé door,63.5,62\n",
        'start,duration,event_label,notes\n0.5,0.75,pump,"two\nlines, here"\n62,1.5,café door\n',
        ",name,start_seconds,stop_seconds\n0,pump,0.5,1.25\n1,café door,62,63.5\n",
        '"start" "end" "label"\n"1" 0.5 1.25 "pump"\n"2" 62 63.5 "café door"\n',
        "# onset offset label\n0.5 1.25 pump\n62 63.5 café door\n",
        "#,from,to,machine\n1,0.5,1.25,pump\n2,62,63.5,café door\n",
        "onset_sample,offset_sample,onset_s,offset_s,label\n5,12,0.5,1.25,pump\n620,635,62,63.5,café door\n",
        "| start | end | label |\n|---|---|---|\n| 0.5 | 1.25 | pump |\n| 62 | 63.5 | café door |\n",
        "sep=;\nonset;offset;label;;\ns;s;-\n0.5;1.25;pump;;\n;;;;\nonset;offset;label\n62;63.5;café door\nTotal;64\n",
        "a.wav\t0.5\t1.25\tpump\nquiet.wav\n\\\\nas\\b.wav\t62\t63.5\tcafé door\n",
        "a.wav\tstreet\t0.5\t1.25\tpump\tmixture\ta\nb.wav\tstreet\t62\t63.5\tcafé door\tmixture\tb\n",
        "filename\tonset\toffset\tevent_label\na.wav\t0.5\t1.25\tpump\nquiet.wav\t\t\t\nb.wav\t62\t63.5\tcafé door\n",
        f"{RAVEN_HEADER}\tSpecies\ttype\t\n1\tS 1\t1\t0.5\t1.25\t0\t9\tpump\n2\tW 1\t1\t62\t63.5\t0\t9\tcafé door",
    ],
)
def test_table_layout_does_not_change_events(parse_content, content):
    assert parse_content(content) == EVENTS


@pytest.mark.parametrize(
    "content", ["", "\ufeff\n \n", ",,\n", RAVEN_HEADER, RAVEN_HEADER + "\tSpecies\t\n", "onset,offset,label"]
)
def test_file_without_rows_has_no_events(parse_content, content):
    assert parse_content(content) == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\nthe pump ran all day\n", "line 2: no event"),
        ("# 0.5\t1\tpump\n", "line 1: every event is in a comment"),
        ("0.5\t1\tpump\n3\t2\tpump\n", "line 2: the event ends at 2, before"),
        ("0.5x\t1\tpump\n2\t3\tpump\n", "line 1: '0.5x' is not a time"),
        ("5\tpump\n6\t7\tpump\n", "line 1: 'pump' is not a time"),
        ("#DIV/0!\t1\tpump\n2\t3\tpump\n", "line 1: '#DIV/0!' is not a time"),
        ("0\t1\tpump\nnan\tinf\tpump\n2\t1e999\tpump\n", "(?s)line 2: 'nan' is not.*line 3: '1e999' is too large"),
        ("0.5\t1\tpump\n1,234\t1,236\tpump\n", "line 2: 1,234 may have a decimal mark or a thousands separator"),
        ("0,5,1,25,pump\n", "line 1: .*columns are ambiguous"),
        ("1\t0.5\t1.25\tpump\n", "line 1: .*columns are ambiguous"),
        ("0.5,1,horn, truck\n", "line 1: .*columns are ambiguous"),
        ("onset,offset,label\n0,5,1,25,pump\n", "line 2: the row has 5 cells, but the header has 3"),
        ('onset,offset,label\n0,1,"pump\n2,3,fan\n', "line 2: a quotation mark"),
        ('onset,offset,label\n0,1,"pump\n2,3,fan"\n', "line 2: .*spans several rows"),
        ("start,fin,label\n0,1,pump\n", "no pair of time columns. The columns are 'start', 'fin', 'label'"),
        ("start (ms),end (s),label\n0,1,pump\n", "different units"),
        ("0\t1\tpump\nonset\toffset\tlabel\n2\t3\tpump\n", "line 2: 'onset' is not a time"),
        (AUDACITY_TEXT.encode("utf-16-le"), "not UTF-8"),
        ('File type = "ooTextFile"\n"TextGrid"\n0\n2\n<exists>\n1\n"IntervalTier"\n"a"\n0\n2\n2\n0\n1\n"x"', "line 14"),
    ],
)
def test_invalid_or_ambiguous_content_raises_error_with_location(parse_content, content, message):
    with pytest.raises(UserError, match=message) as error:
        parse_content(content)
    assert "a.txt" in str(error.value)


@pytest.mark.parametrize(
    ("content", "setting", "value"),
    [
        ("0\t1\t\n", "default_label", "café"),
        (f"{RAVEN_HEADER}\n1\tSpectrogram 1\t1\t0\t1\t0\t9\n", "default_label", "café"),
        ("start,end,species,class\n0,1,café,x\n", "label_column", "Species"),
        ("start,end,what,where\n0,1,café,x\n", "label_column", "3"),
        ("0\t1\t0.9\tcafé\n", "label_column", "4"),
        ("0\t1\tcafé\n".encode("cp1252"), "encoding", "cp1252"),
    ],
)
def test_error_names_the_setting_that_resolves_it(parse_content, content, setting, value):
    with pytest.raises(UserError, match=f"data.{setting}"):
        parse_content(content)
    assert parse_content(content, **{setting: value}) == [(0, 1, "café")]


def test_missing_label_column_error_lists_columns(parse_content):
    with pytest.raises(UserError, match=r"no label column\. The columns are 'Selection', 'View'"):
        parse_content(f"{RAVEN_HEADER}\n1\tSpectrogram 1\t1\t0\t1\t0\t9\n")


def test_numeric_label_after_file_name_is_not_parsed_as_duration(parse_content):
    assert parse_content("night\t0\t1\t1\n") == [(0, 1, "1")]


def test_unambiguous_thousands_separators_are_parsed(parse_content):
    assert parse_content("1,234.5\t1 236.5\ta\n") == parse_content("1.234,5;1'236,5;a\n") == [(1234.5, 1236.5, "a")]


@pytest.mark.parametrize("format", ["short_textgrid", "long_textgrid"])
def test_textgrid_written_by_praatio_is_parsed(parse_content, tmp_path, format):
    def serialize_grid():
        grid.save(str(tmp_path / "grid"), format, includeBlankSpaces=True)
        return (tmp_path / "grid").read_text("utf-8")

    syntax_like_intervals = [(1e-05, 1.0, 'say "xmin = 3" ! item [2]')]
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.PointTier("peaks", [(1.0, "peak")], 0, 70))
    grid.addTier(textgrid.IntervalTier("sounds", EVENTS, 0, 70))
    assert parse_content(serialize_grid()) == parse_content(serialize_grid().encode("utf-16")) == EVENTS
    grid.addTier(textgrid.IntervalTier("words", syntax_like_intervals, 0, 70))
    with pytest.raises(UserError, match=r"1 'peaks', 2 'sounds', 3 'words'.*data\.tier"):
        parse_content(serialize_grid())
    assert (
        parse_content(serialize_grid(), tier="Words")
        == parse_content(serialize_grid(), tier="3")
        == syntax_like_intervals
    )


def test_file_over_size_limit_is_rejected(parse_content, tmp_path):
    with pytest.raises(UserError, match="lines is over the limit"):
        parse_content("\n" * (limits.MAX_LABEL_FILE_LINES + 1))
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate((limits.MAX_LABEL_FILE_MEGABYTES + 1) * 10**6)
    with pytest.raises(UserError, match="MB is over the limit"):
        read_labels(tmp_path / "huge.txt", DataOptions())
