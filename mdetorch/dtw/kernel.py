"""The numba kernel, which runs a `Program` on one cache-sized tile of frames at a time.

Each instruction is a unit-stride loop without branches or calls, which LLVM vectorises. Addresses are unsigned,
because numba would otherwise test each one for a negative index.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite.binding import set_option
from numpy import float32, ndarray

from mdetorch.dtw import recursion
from mdetorch.dtw.program import ADD, MERGE, Program, build_program
from mdetorch.numba_cache import enable_disk_cache

ZERO = float32(0)
HALF = float32(0.5)
ONE = float32(1)
IMPOSSIBLE_SCORE = float32(recursion.IMPOSSIBLE_SCORE)
MIN_GRADIENT = float32(1e-25)  # smaller gradients are flushed to zero, because denormal arithmetic is slow

# The exp and log of libm do not vectorise. These are minimax approximations, accurate to 4e-7, with coefficients
# in ascending order:
#   log(1 + exp(-x)) = (P(x) / Q(x))⁴   for 0 <= x <= MAX_GAP, beyond which it is negligible
#   1 - exp(-x)      = x R(x)           for 0 <= x <= log 2
P = np.array([0.9124443, -0.036685966, 0.057180222, -0.0052287, 0.00013535048], float32)
Q = np.array([1.0, 0.14012988, 0.09163966, 0.0074408795, 0.0010094526], float32)
R = np.array([0.999996, -0.49991715, 0.1661038, -0.039978027, 0.0059624766], float32)
MAX_GAP = float32(18)


def compile_function(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Decorate `function` for lazy compilation by numba, with the machine code cached on disk."""
    dispatcher = numba.njit(function, parallel=parallel, nogil=True, error_model="numpy", fastmath={"contract"})
    return enable_disk_cache(dispatcher)


@compile_function
def run_forward(tile_indices: ndarray, program: Program, packed_scores: ndarray, output: ndarray) -> None:
    """Fill the rows `tile_indices` of `output` [tile, frame] from `packed_scores` [state, column]."""
    table = np.empty((program.row_count, program.column_count), float32)
    for tile in tile_indices:
        _load_tile(table, packed_scores, tile * program.frame_count)
        _execute_program(program, table.ravel(), None)
        _copy_prefix(output[tile], table[-1])


@compile_function
def run_backward(
    tile_indices: ndarray, program: Program, packed_scores: ndarray, output_grad: ndarray, tile_grads: ndarray
) -> None:
    """Recompute each tile, then backpropagate `output_grad` [tile, frame] into `tile_grads` [tile, state, column]."""
    table = np.empty((program.row_count, program.column_count), float32)
    corrections = np.empty((program.merge_count, program.start_count), float32)
    for tile in tile_indices:
        _load_tile(table, packed_scores, tile * program.frame_count)
        _execute_program(program, table.ravel(), corrections)
        table.fill(ZERO)
        _copy_prefix(table[-1], output_grad[tile])
        _execute_adjoint(program, table.ravel(), corrections)
        _copy_prefix(tile_grads[tile].ravel(), table.ravel())


@partial(compile_function, parallel=True)
def run_forward_parallel(
    thread_count: int, tile_indices: ndarray, program: Program, packed_scores: ndarray, output: ndarray
) -> None:
    """Run `run_forward` with the tiles partitioned over `thread_count` threads."""
    for thread in numba.prange(thread_count):
        run_forward(_get_partition(tile_indices, thread, thread_count), program, packed_scores, output)


@partial(compile_function, parallel=True)
def run_backward_parallel(
    thread_count: int,
    tile_indices: ndarray,
    program: Program,
    packed_scores: ndarray,
    output_grad: ndarray,
    tile_grads: ndarray,
) -> None:
    """Run `run_backward` with the tiles partitioned over `thread_count` threads."""
    for thread in numba.prange(thread_count):
        partition = _get_partition(tile_indices, thread, thread_count)
        run_backward(partition, program, packed_scores, output_grad, tile_grads)


@compile_function
def add_tile_grads(tile_indices: ndarray, program: Program, tile_grads: ndarray, packed_grad: ndarray) -> None:
    """Overlap-add `tile_grads` into `packed_grad` [state, column].

    Adjacent tiles read the same frames, so a single thread sums their gradients in a deterministic order.
    """
    for tile in tile_indices:
        for state in range(len(packed_grad)):
            target = packed_grad[state, tile * program.frame_count :]
            for i in range(min(len(target), program.column_count)):
                target[i] += tile_grads[tile, state, i]


@compile_function
def _execute_program(program: Program, table: ndarray, corrections: ndarray | None) -> None:
    """If given, `corrections` receives each merge's correction term, with a positive sign where the target won."""
    start_count = np.uint64(program.start_count)
    for instruction in program.instructions:
        target = instruction.target
        source = instruction.source
        merge_index = instruction.merge_index
        if instruction.opcode == MERGE and program.is_soft:
            for i in range(start_count):
                first = table[target + i]
                second = table[source + i]
                correction = _compute_correction(first - second)
                table[target + i] = max(first, second) + correction
                if corrections is not None:
                    corrections[merge_index, i] = np.copysign(correction, first - second)
        elif instruction.opcode == MERGE:
            for i in range(start_count):
                first = table[target + i]
                second = table[source + i]
                table[target + i] = np.maximum(first, second)
                if corrections is not None:
                    corrections[merge_index, i] = np.copysign(ZERO, first - second)
        elif instruction.opcode == ADD:
            for i in range(start_count):
                table[target + i] += table[source + i]
        else:
            log_path_count = instruction.log_path_count
            inverse_length = ONE / instruction.length
            for i in range(start_count):
                table[target + i] = (table[source + i] - log_path_count) * inverse_length


@compile_function
def _execute_adjoint(program: Program, grads: ndarray, corrections: ndarray) -> None:
    """Backpropagate through the instructions in reverse order. `grads` has the layout of the table."""
    start_count = np.uint64(program.start_count)
    for instruction in program.instructions[::-1]:
        target = instruction.target
        source = instruction.source
        merge_index = instruction.merge_index
        if instruction.opcode == MERGE:
            for i in range(start_count):
                grad = ZERO if abs(grads[target + i]) < MIN_GRADIENT else grads[target + i]
                target_grad = grad * _compute_target_weight(corrections[merge_index, i])
                grads[target + i] = target_grad
                grads[source + i] += grad - target_grad
        else:
            inverse_length = ONE / instruction.length  # 1 for ADD
            for i in range(start_count):
                grads[source + i] += grads[target + i] * inverse_length


@compile_function
def _load_tile(table: ndarray, packed_scores: ndarray, first_column: int) -> None:
    table.fill(IMPOSSIBLE_SCORE)
    for state in range(len(packed_scores)):
        _copy_prefix(table[state], packed_scores[state, first_column:])


@compile_function
def _get_partition(tile_indices: ndarray, thread: int, thread_count: int) -> ndarray:
    tile_count = len(tile_indices)
    return tile_indices[thread * tile_count // thread_count : (thread + 1) * tile_count // thread_count]


@compile_function
def _copy_prefix(target: ndarray, source: ndarray) -> None:
    """Copy as many elements as the shorter array has. A slice assignment takes numba seconds to compile."""
    for i in range(min(len(target), len(source))):
        target[i] = source[i]


@compile_function
def _compute_correction(difference: float32) -> float32:
    """Compute logaddexp(a, b) - max(a, b) from `difference` = a - b."""
    gap = MAX_GAP if abs(difference) > MAX_GAP else abs(difference)
    root = _evaluate_quartic(P, gap) / _evaluate_quartic(Q, gap)
    return (root * root) * (root * root)


@compile_function
def _compute_target_weight(signed_correction: float32) -> float32:
    """Compute the fraction of a merge's gradient that flows to its target.

    The smaller input receives 1 - exp(-correction), which is 0 for a hard maximum.
    """
    correction = abs(signed_correction)
    return HALF + np.copysign(HALF - correction * _evaluate_quartic(R, correction), signed_correction)


@compile_function
def _evaluate_quartic(c: ndarray, x: float32) -> float32:
    return c[0] + x * (c[1] + x * (c[2] + x * (c[3] + x * c[4])))


def _compile_kernels() -> None:
    """Compile with loop interleaving. By default LLVM emits one vector at a time, and latency limits throughput."""
    indices_type = numba.intp[::1]
    program_type = numba.typeof(build_program(1, 0, 0, is_soft=True, min_frame_count=1))
    matrix_type = numba.float32[:, ::1]
    set_option("", "--force-vector-interleave=4")
    try:
        run_forward.compile((indices_type, program_type, matrix_type, matrix_type))
        run_backward.compile((indices_type, program_type, matrix_type, matrix_type, numba.float32[:, :, ::1]))
    finally:
        set_option("", "--force-vector-interleave=0")  # the option is process-wide


_compile_kernels()
