"""The output directory of `summary --out`: the table, and a hidden log of finished recordings to resume from."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mdetorch.errors import UserError
from mdetorch.io.atomic import write_bytes
from mdetorch.io.file_identity import hash_bytes, hash_file
from mdetorch.io.job_log import JobLog
from mdetorch.io.paths import LABEL_SUFFIXES

LOG_NAME = ".mdetorch-summary.jsonl"
TABLE_NAME = "summary.csv"


class SummaryLog:
    """A persistent map from keys to per-recording results.

    A key is a hash of everything that its result depends on, so runs with different models or settings can share a
    directory. Records are `[key, result]`, and `[content hash, "summary.csv"]` for each table that was written.
    """

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir() and (directory.exists() or directory.suffix.lower() in LABEL_SUFFIXES):
            raise UserError(f"--out takes a directory, not {directory}. The table is written to {TABLE_NAME} in it.")
        self.log = JobLog(directory / LOG_NAME)
        self.table_path = directory / TABLE_NAME
        self._check_table_unedited()
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self.log.path.touch()
        except OSError as error:
            raise UserError(f"{directory}: cannot be written to: {error.strerror}.") from error

    def read_results[Id](
        self, keys: Mapping[Id, str], get_legacy_keys: Callable[[], Mapping[Id, str]] | None = None
    ) -> dict[Id, Any]:
        """Return the stored result of each recording in `keys`, a map from recording to key, that has one.

        `get_legacy_keys` returns the keys under which an earlier release stored the same results. It is called only
        if a result is missing and the log has results under other keys.
        """
        results, has_other_results = self._find_results(keys)
        if get_legacy_keys is not None and has_other_results and len(results) < len(keys):
            legacy_results, _ = self._find_results(get_legacy_keys())
            return legacy_results | results
        return results

    def append_result(self, key: str, result: Any) -> None:
        """Store `result`, which must be serializable as JSON."""
        try:
            self.log.append([key, result])
        except OSError as error:
            raise UserError(f"{self.log.path}: cannot be written: {error.strerror}.") from error

    def write_table(self, text: str) -> None:
        """Replace the table with `text`. Raise `UserError` if the existing table was edited."""
        content = text.encode(errors="surrogateescape")
        self._check_table_unedited()
        self.append_result(hash_bytes(content), TABLE_NAME)
        write_bytes(self.table_path, content)

    def _find_results[Id](self, keys: Mapping[Id, str]) -> tuple[dict[Id, Any], bool]:
        """Return the results for `keys`, and whether the log has results under any other key."""
        requested_keys = set(keys.values())
        results_by_key = {}
        has_other_results = False
        for key, value in self._read_items():
            if key in requested_keys:
                results_by_key[key] = value
            elif value != TABLE_NAME:
                has_other_results = True
        results = {recording: results_by_key[key] for recording, key in keys.items() if key in results_by_key}
        return results, has_other_results

    def _read_items(self) -> Iterator[tuple[str, Any]]:
        for record in self.log.read_records():
            match record:
                case [str(key), value]:
                    yield key, value

    def _check_table_unedited(self) -> None:
        if not self.table_path.is_file():
            return
        table_hash = hash_file(self.table_path)
        if all(key != table_hash for key, _ in self._read_items()):
            raise UserError(
                f"{self.table_path} was edited, or not written by summary, so it was kept. Move or rename it."
            )
