"""Input size limits, set far above real use.

Each `check_*` function raises `UserError` if its limit is exceeded, so that a job fails before it runs out of memory.
"""

from pathlib import Path

from mdetorch.errors import UserError

MAX_LABEL_FILE_MEGABYTES = 100
MAX_LABEL_FILE_LINES = 1_000_000
MAX_WORKBOOK_MEGABYTES = 500  # uncompressed
MAX_WORKBOOK_CELLS = 20_000_000
MAX_CLASSES = 1_000
MIN_SAMPLE_RATE = 50
MAX_SAMPLE_RATE = 2_000_000
MAX_CHANNELS = 256
MAX_LIVE_INPUTS = 1_000
MAX_GAP_DAYS = 7
MAX_STATES_TIMES_BLOCK_FRAMES = 100_000


def check_label_file(path: Path) -> None:
    """Check the size of a label file on disk."""
    megabytes = path.stat().st_size / 1e6
    if megabytes > MAX_LABEL_FILE_MEGABYTES:
        raise UserError(
            f"{path}: {megabytes:,.0f} MB is over the limit of {MAX_LABEL_FILE_MEGABYTES} MB. Split the file."
        )


def check_label_lines(line_count: int, path: Path) -> None:
    """Check the number of lines or rows in a label file."""
    if line_count > MAX_LABEL_FILE_LINES:
        raise UserError(f"{path}: {line_count:,} lines is over the limit of {MAX_LABEL_FILE_LINES:,}. Split the file.")


def check_label_count(label_count: int) -> None:
    """Check the number of labels parsed from one file. The caller prefixes the message with the path."""
    if label_count > MAX_LABEL_FILE_LINES:
        raise UserError(f"the file is over the limit of {MAX_LABEL_FILE_LINES:,} labels. Split it.")


def check_workbook(byte_count: int, cell_count: int, path: Path) -> None:
    """Check the uncompressed size and the cell count of a spreadsheet."""
    if byte_count > MAX_WORKBOOK_MEGABYTES * 1e6 or cell_count > MAX_WORKBOOK_CELLS:
        raise UserError(
            f"{path}: {byte_count / 1e6:,.0f} MB uncompressed and {cell_count:,} cells is over the limit of "
            f"{MAX_WORKBOOK_MEGABYTES} MB and {MAX_WORKBOOK_CELLS:,} cells. Save it as CSV."
        )


def check_classes(class_count: int) -> None:
    """Check the number of classes in a data set or a model."""
    if class_count > MAX_CLASSES:
        raise UserError(
            f"{class_count:,} classes is over the limit of {MAX_CLASSES:,}. "
            "If the labels came from the wrong column, set data.label_column."
        )


def check_sample_rate(sample_rate: float, source: object = "audio") -> None:
    """Check a sample rate in hertz. `source` names the file or setting in the message."""
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise UserError(
            f"{source}: the sample rate is {sample_rate:,} Hz, and must be from {MIN_SAMPLE_RATE} "
            f"to {MAX_SAMPLE_RATE:,} Hz."
        )


def check_channels(channel_count: int, source: object = "audio") -> None:
    """Check a channel count. `source` names the file or input in the message."""
    if channel_count > MAX_CHANNELS:
        raise UserError(f"{source}: {channel_count:,} channels is over the limit of {MAX_CHANNELS}.")


def check_gap(seconds: float, source: object) -> None:
    """Check a duration that is decoded as zeros, since a few bytes of a file can encode a gap of any length."""
    if seconds > MAX_GAP_DAYS * 86_400:
        raise UserError(f"{source}: {seconds / 86_400:,.0f} days without audio is over the limit of {MAX_GAP_DAYS}.")


def check_inputs(input_count: int) -> None:
    """Check the number of inputs of one `listen` process."""
    if input_count > MAX_LIVE_INPUTS:
        raise UserError(
            f"{input_count:,} inputs is over the limit of {MAX_LIVE_INPUTS:,}. Divide them among several services."
        )


def check_block(state_count: int, frame_count: int) -> None:
    """Check a detector's cost per frame of audio, which is its state count times the frame count of its block."""
    if state_count * frame_count > MAX_STATES_TIMES_BLOCK_FRAMES:
        raise UserError(
            f"{state_count:,} states times a block of {frame_count:,} frames is over the limit of "
            f"{MAX_STATES_TIMES_BLOCK_FRAMES:,}. Use fewer states, a shorter block or a longer features.hop_ms."
        )
