"""The benchmark package's modules, command line and data file."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import benchmarks
from benchmarks.accuracy import COLUMNS, read_published_figures
from benchmarks.cli import SUBCOMMANDS, main
from benchmarks.datasets import DATASETS
from benchmarks.recipes.build import RECIPES
from benchmarks.synthetic import SYNTHETIC_SETS

ROOT = Path(benchmarks.__file__).parents[1]


def test_every_module_imports():
    for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks."):
        importlib.import_module(module.name)


def test_scorer_does_not_import_mdetorch():
    program = "import sys, benchmarks.scoring; sys.exit('mdetorch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_subcommand_has_help_and_is_documented(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert f"python -m benchmarks {name}" in capsys.readouterr().out
    assert f"python -m benchmarks {name}" in (ROOT / "docs" / "benchmarks.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("accuracy . --sets unknown", "There is no data set unknown"),
        ("accuracy . --sets gear", "gear is in no DATA directory"),
        ("accuracy . --tables places", "DATA has none of the data sets"),
        ("accuracy . --conditions rain", "There is no condition rain"),
        ("build . data --sets gear", "git clone https://github.com/"),
    ],
)
def test_invalid_arguments_print_error(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err


def test_every_data_set_has_recipe_or_generator():
    assert {spec.source or name for name, spec in DATASETS.items()} <= {*RECIPES, *SYNTHETIC_SETS}


def test_published_figures_name_known_rows_and_metrics():
    for rows in read_published_figures().splits.values():
        for row, metrics in rows.items():
            dataset, _, condition = row.partition(", ")
            assert condition in ("", *DATASETS[dataset].conditions)
            assert set(metrics) <= set(COLUMNS)
