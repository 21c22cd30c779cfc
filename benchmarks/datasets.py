"""The catalogue of benchmark data sets, and their lookup in the user's data directories."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import BenchmarkError, conditions, synthetic
from benchmarks.cache import Cache, identify_code, identify_recordings
from benchmarks.conditions import RECORDING_CONDITIONS
from benchmarks.recordings import IGNORE, IRREGULAR, Recording, read_split, replace_labels

RIG_FAULTS = (
    *("whine@-18", "impacts@-18", "hiss@-18", "knock@-12"),
    *("whine@-24", "impacts@-24", "hiss@-24", "knock@-18"),
)


class DatasetSpec(NamedTuple):
    """A row of the accuracy table `table`, and the `conditions` under which figures are published for it.

    With `withheld_classes`, each of them in turn is `ignore` in training and `irregular` in the evaluation.
    `source` names the data set's directory, if that differs from the row's name.
    """

    table: str
    conditions: Sequence[str] = ()
    withheld_classes: Sequence[str] = ()
    source: str | None = None


DATASETS = {
    "finch": DatasetSpec("labelled", RECORDING_CONDITIONS),
    "finch-open": DatasetSpec("labelled"),
    "finch-withheld": DatasetSpec("labelled", withheld_classes=tuple("acegi"), source="finch"),
    "office": DatasetSpec("labelled", RECORDING_CONDITIONS),
    **dict.fromkeys(["cattle", "finch2", "koumura", "koumura-open", "office2", "drums"], DatasetSpec("labelled")),
    **dict.fromkeys(synthetic.SCENE_GENERATORS, DatasetSpec("labelled")),
    **dict.fromkeys(["places", "places2", "day", "forest"], DatasetSpec("places")),
    **dict.fromkeys(["mimii", "mimii2", "bearing", "fan", "fan-normal"], DatasetSpec("machines")),
    "drone": DatasetSpec("machines", RECORDING_CONDITIONS),
    "drone2": DatasetSpec("machines"),
    "motor": DatasetSpec("machines", RECORDING_CONDITIONS),
    "rig": DatasetSpec("machines", RIG_FAULTS),
    **dict.fromkeys(["gear", "compressor"], DatasetSpec("machines")),
    **dict.fromkeys(["owl", "pitta", "xeno"], DatasetSpec("surveys")),
}


class Case(NamedTuple):
    """The data of one training run: `train`, and the evaluation `splits` by name.

    The table row `dataset` is the mean of its cases. `name` identifies one of them, such as `mimii/fan-00`.
    """

    dataset: str
    name: str
    spec: DatasetSpec
    train: list[Recording]
    splits: dict[str, list[Recording]]


def find_dataset(data_directories: Sequence[Path], name: str) -> Path:
    """Return the directory `name` in the first of `data_directories` that has it."""
    for directory in data_directories:
        if (directory / name).is_dir():
            return directory / name
    searched = ", ".join(map(str, data_directories)) or "none given"
    raise BenchmarkError(
        f"The data set {name} is in no DATA directory ({searched}). See python -m benchmarks build -h."
    )


def prepare_dataset(data_directories: Sequence[Path], name: str, cache: Cache) -> Path:
    """Like `find_dataset`, but generate a synthetic set in `cache`."""
    if name not in synthetic.SYNTHETIC_SETS:
        return find_dataset(data_directories, name)
    key = [name, identify_code(synthetic)]
    return cache.get_directory("synthetic", key, partial(synthetic.write_synthetic_set, name))


def is_available(data_directories: Sequence[Path], name: str) -> bool:
    source = DATASETS[name].source or name
    return source in synthetic.SYNTHETIC_SETS or any((directory / source).is_dir() for directory in data_directories)


def get_spec(name: str) -> DatasetSpec:
    """Return the catalogue entry of a data set, or of one of its members, such as `mimii/fan-00`."""
    spec = DATASETS.get(name.partition("/")[0])
    if spec is None:
        raise BenchmarkError(f"There is no data set {name}. Choose from {', '.join(DATASETS)}.")
    return spec


def read_cases(data_directories: Sequence[Path], name: str, splits: Sequence[str], cache: Cache) -> Iterator[Case]:
    """Yield the cases of the data set `name`. If it has none of `splits`, its one evaluation split is used."""
    spec = get_spec(name)
    root = prepare_dataset(data_directories, spec.source or name, cache)
    members = [path.parent for path in sorted(root.glob("*/train"))] or [root]
    for member in members:
        existing_splits = [split for split in ("dev", "test") if (member / split).is_dir()]
        selected_splits = [split for split in splits if split in existing_splits] or existing_splits
        if not selected_splits:
            raise BenchmarkError(f"{member} has neither dev/ nor test/.")
        case = Case(
            dataset=name,
            name=name if member == root else f"{name}/{member.name}",
            spec=spec,
            train=read_split(member / "train"),
            splits={split: read_split(member / split) for split in selected_splits},
        )
        if spec.withheld_classes:
            yield from (_withhold_class(case, label) for label in spec.withheld_classes)
        else:
            yield case


def read_under_condition(recordings: Sequence[Recording], condition: str, cache: Cache) -> list[Recording]:
    """Return the cached copy of `recordings` under `condition`."""
    key = [condition, identify_code(conditions), identify_recordings(recordings)]
    return read_split(
        cache.get_directory("conditions", key, partial(conditions.write_condition, recordings, condition))
    )


def _withhold_class(case: Case, label: str) -> Case:
    return case._replace(
        name=f"{case.name}/{label}",
        train=replace_labels(case.train, {label}, IGNORE),
        splits={split: replace_labels(recordings, {label}, IRREGULAR) for split, recordings in case.splits.items()},
    )
