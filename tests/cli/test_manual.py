"""The examples in the manual's pages on commands, listening, data, evaluation and time."""

import re
import shlex
import shutil
from pathlib import Path

import joblib
import pytest

from mdetorch.cli.arguments import parse_arguments

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"
PAGE_NAMES = ("commands", "listening", "data", "evaluation", "time")
MANUAL_TEXT = "".join((DOCS_DIRECTORY / f"{name}.md").read_text(encoding="utf-8") for name in PAGE_NAMES)
SHELL_BLOCKS = re.findall(r"```(?:sh|ini)\n(.*?)```", MANUAL_TEXT, re.S)
COMMAND_LINES = re.findall(r"(?:^|\| |bin/)mdetorch (.+)", "".join(SHELL_BLOCKS), re.M)


@pytest.fixture
def working_directory(scene, paper_run, tmp_path, monkeypatch):
    """The current directory, with the files that the examples refer to."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(paper_run, "runs/pump")
    shutil.copy(scene / "test/room.wav", "night.flac")
    for name in ("archive", "clips", "labelled", "new_site", "normal", "test"):
        shutil.copytree(scene / "test", name)
    return tmp_path


@pytest.mark.usefixtures("working_directory")
@pytest.mark.parametrize(
    "command_line",
    [
        pytest.param(line, marks=pytest.mark.torchscript) if re.search(r"\.pt\b", line) else line
        for line in COMMAND_LINES
    ],
)
def test_command_example_succeeds(run_command, classifier_run, monitor_run, command_line):
    """`train` only composes its config, and `listen`, which needs a device, only parses its arguments."""
    shutil.copytree(classifier_run, "runs/household")
    argv = shlex.split(command_line, comments=True)
    if argv[0] == "listen":
        assert parse_arguments(argv).input
        return
    if argv[0] == "calibrate":  # runs/pump has rule=paper, which cannot be calibrated
        argv[1] = monitor_run
    if argv[0] == "train":
        argv = [*(argument.partition(",")[0] for argument in argv if argument != "--multirun"), "--cfg", "job"]
    with joblib.parallel_config(backend="threading"):
        result = run_command(*argv)
    assert result.status == 0, result.stderr


def test_batch_example_writes_label_file(working_directory, capsys):
    example, _ = re.findall(r"```python\n(.*?)```", MANUAL_TEXT, re.S)
    exec(example, {})
    assert capsys.readouterr().out.startswith("room.wav detected 5")
    assert "irregular" in (working_directory / "found/room.txt").read_text()
