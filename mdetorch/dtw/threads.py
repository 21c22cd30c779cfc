"""Distribution of the kernel's tiles over as many threads as torch may use.

The threads come from numba's pool, which under OpenMP is also torch's. A separate pool would compete with those
threads, because they keep spinning after each torch operation. A single thread needs no pool, which makes a data
loader's forked worker safe: neither torch's pool nor numba's survives a fork.
"""

from collections.abc import Callable
from threading import Lock

import numba
import torch
from numpy import ndarray

from mdetorch.dtw.program import Program

MIN_CELLS_PER_THREAD = 200_000  # about 50 µs of work; less does not amortise the dispatch to a thread

_pool_lock = Lock()  # without OpenMP, numba's pool supports only one caller at a time


def run_tiles(
    serial_kernel: Callable[..., None],
    parallel_kernel: Callable[..., None],
    tile_indices: ndarray,
    program: Program,
    *arrays: ndarray,
) -> None:
    """Run `parallel_kernel` if there is enough work and the thread pool is free, and otherwise `serial_kernel`."""
    torch_thread_count = torch.get_num_threads()
    cell_count = len(tile_indices) * len(program.instructions) * program.start_count
    pool_size = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    thread_count = min(torch_thread_count, pool_size, len(tile_indices), cell_count // MIN_CELLS_PER_THREAD)
    if thread_count <= 1 or not _pool_lock.acquire(blocking=False):
        serial_kernel(tile_indices, program, *arrays)
        return
    numba_thread_count = numba.get_num_threads()
    try:
        numba.set_num_threads(thread_count)
        parallel_kernel(thread_count, tile_indices, program, *arrays)
    finally:
        numba.set_num_threads(numba_thread_count)
        if torch.get_num_threads() != torch_thread_count:  # starting numba's pool changes it
            torch.set_num_threads(torch_thread_count)
        _pool_lock.release()
