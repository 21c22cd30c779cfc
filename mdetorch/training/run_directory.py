"""The run directory: its layout, the record of which run it holds, and its lock."""

import itertools
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from filelock import FileLock, Timeout

from mdetorch.errors import UserError
from mdetorch.io.atomic import write_bytes
from mdetorch.io.model_file import EXCERPTS_NAME, MODEL_NAME, RUN_RECORD

if TYPE_CHECKING:
    from mdetorch.training.run_identity import RunIdentity

CHECKPOINT_DIRECTORY = "checkpoints"  # holds everything that only a resume needs; removed when the run finishes
LOG_DIRECTORY = "logs"
DEMO_DATA_DIRECTORY = "data"
LOG_FILE = f"{LOG_DIRECTORY}/train.log"
CONFIG_FILE = "config.yaml"
REPORT_FILE = "report.html"
LOCATED_EVENTS_FILE = "located.csv"
RUN_FORMAT = 3  # of the record and the checkpoints; a record without a version has format 2

_OUTPUT_NAMES = (
    MODEL_NAME,
    CHECKPOINT_DIRECTORY,
    LOG_DIRECTORY,
    CONFIG_FILE,
    "metrics.json",
    REPORT_FILE,
    EXCERPTS_NAME,
    LOCATED_EVENTS_FILE,
)


class RunRecord(NamedTuple):
    """The format version of a run directory, and the digests of the run that it holds."""

    version: int
    digests: dict[str, str]


def is_finished(directory: Path, identity: RunIdentity) -> bool:
    """Return whether `directory` holds the completed run with this identity."""
    return (directory / MODEL_NAME).is_file() and _holds_run(directory, identity)


def has_checkpoints(directory: Path) -> bool:
    return any((directory / CHECKPOINT_DIRECTORY).glob("*"))


def find_numbered_directory(base: Path, identity: RunIdentity) -> Path:
    """Return the first of `base`, `base-2`, `base-3`, ... that holds this run or does not exist."""
    directory = base
    numbers = itertools.count(2)
    while directory.exists() and not _holds_run(directory, identity):
        directory = base.with_name(f"{base.name}-{next(numbers)}")
    return directory


@contextmanager
def lock_run_directory(directory: Path, identity: RunIdentity, is_demo: bool) -> Iterator[None]:
    """Lock `directory` and record `identity` in it. The checkpoints are removed once the block succeeds."""
    _check_available(directory, identity, is_demo)
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is training in {directory}. Wait for it, or choose another --out.") from None
    checkpoint_directory = directory / CHECKPOINT_DIRECTORY
    with lock:
        _check_available(directory, identity, is_demo)  # another process may have used it since the first check
        if not _holds_run(directory, identity):
            shutil.rmtree(directory / LOG_DIRECTORY, ignore_errors=True)
        record = {"version": RUN_FORMAT, **identity.compute_digests(RUN_FORMAT)}
        write_bytes(directory / RUN_RECORD, json.dumps(record).encode())
        checkpoint_directory.mkdir(exist_ok=True)
        (directory / LOG_DIRECTORY).mkdir(exist_ok=True)
        try:
            yield
        except UserError as error:
            # Invalid data or settings would fail again on resume, so they must not block the corrected command.
            if not isinstance(error.__cause__, OSError) and not any(checkpoint_directory.glob("*.ckpt")):
                shutil.rmtree(checkpoint_directory)
            raise
        shutil.rmtree(checkpoint_directory)


@contextmanager
def create_scratch_directory(directory: Path) -> Iterator[Path]:
    """Yield a temporary run directory, with the checkpoints of `directory`, for a DDP process other than rank zero."""
    with tempfile.TemporaryDirectory(prefix="mdetorch-") as name:
        scratch_directory = Path(name)
        (scratch_directory / CHECKPOINT_DIRECTORY).mkdir()
        (scratch_directory / LOG_DIRECTORY).mkdir()
        for checkpoint in (directory / CHECKPOINT_DIRECTORY).glob("[!.]*.ckpt"):
            shutil.copy(checkpoint, scratch_directory / CHECKPOINT_DIRECTORY)
        yield scratch_directory


def _check_available(directory: Path, identity: RunIdentity, is_demo: bool) -> None:
    if (directory / MODEL_NAME).exists():
        raise UserError(f"{directory} holds a finished run. Choose another --out, or delete that directory.")
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file. --out takes a directory, which receives {MODEL_NAME}.")
    record = _read_record(directory)
    changed_parts = [] if record is None else _find_changed_parts(record, identity)
    if is_demo and (directory / DEMO_DATA_DIRECTORY).exists() and (record is None or "data" in changed_parts):
        raise UserError(f"{directory} already has a {DEMO_DATA_DIRECTORY} directory. To train on it, give it as DATA.")
    if record is None:
        if existing_names := [name for name in _OUTPUT_NAMES if (directory / name).exists()]:
            raise UserError(
                f"{directory} is not a run directory, and training would overwrite its {', '.join(existing_names)}. "
                "Choose another --out."
            )
        return
    if not has_checkpoints(directory):
        return
    if record.version != RUN_FORMAT:
        raise UserError(
            f"{directory} holds an unfinished run of another mdetorch version (run format {record.version}), whose "
            "checkpoints this version cannot resume. Finish it with that version. To restart, delete "
            f"{directory / CHECKPOINT_DIRECTORY} and repeat the command."
        )
    if changed_parts:
        raise UserError(
            f"{directory} holds an unfinished run that differs in its {' and '.join(changed_parts)}. To resume it, "
            f"repeat its command on the same files (its settings are in {CONFIG_FILE}). To restart, choose another "
            "--out or delete that directory."
        )


def _holds_run(directory: Path, identity: RunIdentity) -> bool:
    record = _read_record(directory)
    return record is not None and not _find_changed_parts(record, identity)


def _find_changed_parts(record: RunRecord, identity: RunIdentity) -> list[str]:
    digests = identity.compute_digests(record.version)
    return [part for part, digest in digests.items() if record.digests.get(part) != digest]


def _read_record(directory: Path) -> RunRecord | None:
    if not (directory / RUN_RECORD).is_file():
        return None
    digests = json.loads((directory / RUN_RECORD).read_bytes())
    version = digests.pop("version", 2)
    return RunRecord(version, digests)
