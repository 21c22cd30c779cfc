"""A table on disk, for features that need not fit in memory."""

import os
from typing import IO

import torch
from torch import Tensor


class RowFile:
    """An append-only float32 table with `column_count` columns, stored in the open binary `file`."""

    def __init__(self, file: IO[bytes], column_count: int) -> None:
        self.file = file
        self.column_count = column_count
        self.row_count = 0

    def append_rows(self, rows: Tensor) -> None:
        """Append `rows` [row, column]."""
        self.file.seek(0, os.SEEK_END)
        self.file.write(rows.contiguous().numpy().tobytes())
        self.row_count += len(rows)

    def read_rows(self, start: int, count: int) -> Tensor:
        """Read [count, column] from row `start`. Row indices wrap around at both ends of the table."""
        start %= self.row_count
        rows = torch.empty(min(count, self.row_count - start), self.column_count)
        self.file.seek(start * self.column_count * rows.element_size())
        self.file.readinto(rows.numpy())  # type: ignore[attr-defined]
        if len(rows) == count:
            return rows
        return torch.cat([rows, self.read_rows(0, count - len(rows))])
