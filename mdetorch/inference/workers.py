"""Distributing file segments among joblib workers."""

from collections.abc import Iterable, Iterator

from mdetorch.errors import UserError
from mdetorch.inference.files import FileConsumer, FileOutcome, FileSegment, FileSequenceProcessor
from mdetorch.io.consecutive import TimedFile

TASK_BYTES = 1 << 20  # standalone files are grouped into tasks of about this total size


def check_job_count(jobs: int | None) -> None:
    """Raise a `UserError` if `jobs` is not valid as joblib's `n_jobs`."""
    if jobs == 0:
        raise UserError("The number of jobs cannot be 0. Give 1 or more, or -1 for one per core.")


def dispatch_segments[T](
    processor: FileSequenceProcessor, segments: Iterable[FileSegment], consume: FileConsumer[T], jobs: int | None
) -> Iterator[FileOutcome[T]]:
    """Yield the outcomes of `processor.process_segments` from `jobs` workers, or from this process for None."""
    if jobs is None:
        yield from processor.process_segments(segments, consume)
        return
    from joblib import Parallel, delayed
    from joblib.parallel import get_active_backend

    tasks = (delayed(_run_task)(processor, group, consume) for group in _group_segments(segments))
    backend, _ = get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    for outcomes in Parallel(jobs, return_as=return_as)(tasks):
        yield from outcomes


def restore_order[T](indexed_items: Iterable[tuple[int, T]], indices: Iterable[int]) -> Iterator[T]:
    """Yield the items of `(index, item)` pairs in the order of `indices`, each as early as possible."""
    source = iter(indexed_items)
    buffered_items: dict[int, T] = {}
    for expected_index in indices:
        while expected_index not in buffered_items:
            index, item = next(source)
            buffered_items[index] = item
        yield buffered_items.pop(expected_index)
    next(source, None)  # exhaust the generator, so that its cleanup runs


def _group_segments(segments: Iterable[FileSegment]) -> Iterator[list[FileSegment]]:
    """Group segments into tasks, so that small files reach one worker, which can batch them."""
    group: list[FileSegment] = []
    byte_count = 0
    for segment in segments:
        group.append(segment.with_absolute_paths())
        byte_count += _get_file_size(segment.files[0]) if segment.is_standalone else TASK_BYTES
        if byte_count >= TASK_BYTES:
            yield group
            group = []
            byte_count = 0
    if group:
        yield group


def _get_file_size(file: TimedFile) -> int:
    try:
        return file.path.stat().st_size
    except OSError:  # reported when the file is processed
        return 0


def _run_task[T](
    processor: FileSequenceProcessor, segments: list[FileSegment], consume: FileConsumer[T]
) -> list[FileOutcome[T]]:
    return list(processor.process_segments(segments, consume))
