"""The recursion of `recursion.py` as a list of instructions, which the fused kernel runs forward and in reverse.

The kernel processes one tile of span starts at a time, in a table with one column per start. The table's rows are the
scores of each state, the paths that end in each state, the spans of each length, and finally the result. An
instruction updates a target row from a source row. Rows are addressed by their offsets in the flattened table, so
`address + k` is the same row k frames later.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

MERGE = 0  # target = soft or hard maximum of target and source
ADD = 1  # target += source
MEAN = 2  # target = (source - log_path_count) / length; always the first instruction to write its target
INSTRUCTION_DTYPE = np.dtype(
    [
        ("opcode", "u8"),
        ("target", "u8"),
        ("source", "u8"),
        ("log_path_count", "f4"),
        ("length", "f4"),
        ("merge_index", "u8"),
    ]
)
SIMD_LANES = 32  # a row whose length is a multiple of this leaves no scalar remainder loop


class Instruction(NamedTuple):
    """One record of `INSTRUCTION_DTYPE`."""

    opcode: int
    target: int
    source: int
    log_path_count: float = 0
    length: int = 1
    merge_index: int = 0


class Program(NamedTuple):
    """The instructions for one tile, and the tile's dimensions."""

    instructions: np.ndarray
    merge_count: int  # exclusive upper bound on `merge_index`
    row_count: int
    column_count: int  # the starts of a tile, plus the frames that their longest spans cover
    start_count: int
    frame_count: int  # output frames per tile; fewer than `start_count`, as the first starts precede the first frame
    is_soft: bool


@lru_cache(maxsize=64)
def build_program(state_count: int, before: int, after: int, is_soft: bool, min_frame_count: int) -> Program:
    """Build the program for tiles of at least `min_frame_count` output frames. Requires before <= after."""
    max_length = before + after + 1
    start_count = SIMD_LANES * math.ceil((before + min_frame_count) / SIMD_LANES)
    row_count = 2 * state_count + max_length + 1
    column_count = start_count + SIMD_LANES * math.ceil(max_length / SIMD_LANES)
    addresses = range(0, row_count * column_count, column_count)
    score_rows = addresses[:state_count]
    path_rows = addresses[state_count : 2 * state_count]
    span_rows = addresses[2 * state_count : -1]
    result_row = addresses[-1]

    instructions = [Instruction(MEAN, path_rows[0], score_rows[0])]
    for length in range(1, max_length + 1):
        for state in reversed(range(min(state_count, length))):
            if state > 0:
                instructions.append(Instruction(MERGE, path_rows[state], path_rows[state - 1]))
            if length > 1:
                instructions.append(Instruction(ADD, path_rows[state], score_rows[state] + length - 1))
        if length >= state_count:
            log_path_count = math.log(math.comb(length - 1, state_count - 1)) if is_soft else 0
            instructions.append(Instruction(MEAN, span_rows[length - 1], path_rows[-1], log_path_count, length))

    for index in range(after - 1, -1, -1):
        instructions.append(Instruction(MERGE, span_rows[index], span_rows[index + 1]))
    for index in range(after + 2, max_length):
        instructions.append(Instruction(MERGE, span_rows[index], span_rows[index - 1]))
    instructions.append(Instruction(MEAN, result_row, span_rows[0] + before))
    for offset in range(1, before + 1):
        instructions.append(Instruction(MERGE, result_row, span_rows[offset] + before - offset))
        instructions.append(Instruction(MERGE, result_row, span_rows[offset + after] + before - offset))

    records = np.array(instructions, INSTRUCTION_DTYPE)
    records["merge_index"] = np.cumsum(records["opcode"] == MERGE)
    return Program(
        instructions=records,
        merge_count=int(records["merge_index"][-1]) + 1,
        row_count=row_count,
        column_count=column_count,
        start_count=start_count,
        frame_count=start_count - before,
        is_soft=is_soft,
    )
