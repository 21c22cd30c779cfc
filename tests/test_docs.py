"""The manual's links, source paths and examples, which run as written on small data.

The examples of docs/deployment.md are tested in export/test_monitor.py, and those of the command reference in cli/.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import mdetorch
from mdetorch.cli.arguments import parse_arguments

ROOT = Path(__file__).parents[1]
PAGE_PATHS = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SHORT_TRAINING = "trainer.max_steps=2"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def read_commands(page):
    """Return the argument list of each command line in the `sh` blocks of `page`."""
    lines = [line for block in read_code_blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines]
    return [argv for argv in commands if argv]


def read_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def working_directory(scene, tmp_path, monkeypatch):
    """The current directory, with the files that the examples refer to. Training from Python is shortened."""
    for name, split in {"recordings": "train", "labelled": "train", "checked": "test"}.items():
        shutil.copytree(scene / split, tmp_path / name)
    for name in ("new_site", "normal", "season"):
        shutil.copytree(scene / "test", tmp_path / name, ignore=shutil.ignore_patterns("*.txt"))
    shutil.copy(scene / "test" / "room.wav", tmp_path / "night.wav")
    monkeypatch.chdir(tmp_path)
    train = mdetorch.train
    finetune = mdetorch.finetune
    monkeypatch.setattr(mdetorch, "train", lambda *arguments: train(*arguments, SHORT_TRAINING))
    monkeypatch.setattr(mdetorch, "finetune", lambda *arguments: finetune(*arguments, SHORT_TRAINING))
    return tmp_path


@pytest.mark.parametrize(
    ("page", "expected_files"),
    [
        pytest.param(
            "README.md",
            ["runs/pump/report.html", "runs/owl/model.ckpt", "report.html", "site.pt"],
            marks=pytest.mark.torchscript,
        ),
        ("docs/survey.md", ["found/room.Table.1.selections.txt", "counts/report.html", "runs/owl-2/model.ckpt"]),
        ("docs/training.md", ["calmer.ckpt"]),
        ("docs/novelty.md", ["calibrated.ckpt"]),
        ("docs/fine-tuning.md", ["site.ckpt", "new_site/room.txt", "runs/pump-2/model.ckpt", "own.ckpt"]),
    ],
)
def test_examples_write_expected_files(page, expected_files, working_directory, run_command, monitor_run):
    commands = read_commands(page)
    if not any("runs/pump" in argv and argv[1] == "train" for argv in commands):
        shutil.copytree(monitor_run, working_directory / "runs" / "pump")
    for program, *arguments in commands:
        if program != "mdetorch":
            continue
        if arguments[0] in ("listen", "review"):  # these block on a microphone or a user, so they are only parsed
            assert mdetorch.load(parse_arguments(arguments).model).labels
            shutil.copy(working_directory / "checked" / "room.txt", working_directory / "season")
        else:
            if arguments[0] == "train":
                arguments.append(SHORT_TRAINING)
            result = run_command(*arguments)
            assert result.status == 0, result.stderr
        for label_path in working_directory.glob("new_site/*.txt"):  # simulates the user's corrections
            label_path.write_text(label_path.read_text().replace("irregular", "warble") + "\n")
    for example in read_code_blocks(page, "python"):
        exec(example, {})
    assert [name for name in expected_files if not (working_directory / name).is_file()] == []


@pytest.mark.parametrize("page_path", PAGE_PATHS, ids=lambda path: path.name)
def test_relative_links_and_anchors_exist(page_path):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page_path.read_text(encoding="utf-8")):
        target_path = page_path.parent / link if link else page_path
        assert target_path.exists()
        if anchor:
            assert anchor in read_anchors(target_path)


@pytest.mark.parametrize("page", ["classifier.md", "method.md", "novelty.md", "training.md"])
def test_source_paths_exist(page):
    paths = re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / page).read_text(encoding="utf-8"))
    assert paths
    assert [path for path in paths if not (ROOT / "mdetorch" / path).is_file() and not (ROOT / path).is_file()] == []
