"""The rules and the source paths in docs/architecture.md, checked against the source."""

import ast
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "mdetorch"
PAGE = (ROOT / "docs" / "architecture.md").read_text()
SOURCES = {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}
FACADES = {"__init__.py", "__main__.py", "monitor/monitor.py", "classifier/model.py"}


def read_layer_indices():
    """Map each package to its row in the page's table, counted from 1 at the bottom."""
    table = PAGE.partition("## Packages")[2].partition("## Rules")[0]
    rows = [re.findall(r"`(\w+)(?:/|\.py)`", line.split("|")[1]) for line in table.splitlines() if line[:3] == "| `"]
    return {name: index for index, names in enumerate(reversed(rows), 1) for name in names}


def iterate_imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_matching_files(pattern):
    return sorted(path for path, source in SOURCES.items() if re.search(pattern, source))


def test_modules_import_only_from_their_own_layer_and_below():
    layers = read_layer_indices()
    assert {path.partition("/")[0] for path in SOURCES if "/" in path} <= layers.keys()
    violations = []
    for path, source in SOURCES.items():
        tree = ast.parse(source)
        layer = layers.get(re.split(r"[/.]", path)[0], 1)
        for name in iterate_imports(tree.body if path in FACADES else ast.walk(tree)):
            if name.startswith("mdetorch.") and layers.get(name.split(".")[1], 1) > layer:
                violations.append((path, name))
    assert violations == [("__main__.py", "mdetorch.cli.main.main")]


def test_models_decode_no_audio_files():
    readers = find_matching_files(r"\b(read_audio|read_blocks|open_audio|soundfile)\b")
    assert readers
    assert [path for path in readers if path.startswith(("monitor/", "classifier/", "explanation/"))] == []


def test_only_the_torchscript_module_is_scripted():
    assert find_matching_files(r"torch\.jit\.(script|export|is_scripting|unused|ignore)") == ["export/torchscript.py"]


def test_no_private_torch_name_is_used():
    assert find_matching_files(r"\btorch(\.\w+)*\._[a-zA-Z]|from torch\S* import _|\._version\b") == []


@pytest.mark.parametrize(
    ("arguments", "forbidden"),
    [(["--help"], ["torch"]), (["detect", "{model}", "{audio}"], ["lightning", "hydra", "matplotlib"])],
)
def test_command_does_not_import_unneeded_libraries(arguments, forbidden, scene):
    paths = {"model": ROOT / "tests" / "models" / "normal-2.ckpt", "audio": scene / "test" / "room.wav"}
    program = f"import sys; sys.modules.update(dict.fromkeys({forbidden})); import mdetorch.cli.main as cli; "
    program += "sys.exit(cli.main())"
    arguments = [argument.format(**paths) for argument in arguments]
    assert subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True).returncode == 0


def test_every_source_path_on_the_page_exists():
    bases = [ROOT, PACKAGE, PACKAGE / "training", PACKAGE / "monitor" / "scorers"]
    paths = re.findall(r"`([\w/]+(?:\.py|/))`", PAGE)
    assert len(paths) > 50
    assert [path for path in paths if not any((base / path).exists() for base in bases)] == []


def test_api_reference_matches_the_docstrings():
    script = runpy.run_path(str(ROOT / "scripts" / "build_api_reference.py"))
    assert script["build_reference"]() == script["OUTPUT_PATH"].read_text(encoding="utf-8")
