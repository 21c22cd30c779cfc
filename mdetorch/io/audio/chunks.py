"""Parsing the chunks of WAV, RF64, W64, AIFF, CAF and AU files, and checking the header against the file size.

Decoders silently use the smaller of the two sizes, which hides both truncated and unfinished files.
"""

import re
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.audio import frontier_labs

# The data sizes that ffmpeg, arecord, sox and GStreamer write while the real size is unknown.
PLACEHOLDER_SIZES = (2**64 - 1, 2**63 - 1, 0xFFFFFFFF, 0x7FFFFFFF, 0x80000000, 0x7FFFF000, 0x7FFF0000, 0x7F000000)
BLOCK_ALIGN_FIELD = slice(12, 14)  # of a WAV file's format chunk
MAX_PADDING_BYTES = 4096
MAX_METADATA_CHUNK_BYTES = 1 << 16
MAX_WAMD_CHUNK_BYTES = 1 << 24  # an embedded voice note may precede other fields
MAX_METADATA_CHUNKS = 100


class ContainerFormat(NamedTuple):
    """The chunk structure of a file format. All sizes are in bytes."""

    first_chunk_offset: int
    chunk_header: struct.Struct  # a chunk's ID and size
    alignment: int
    data_prefix_size: int = 0  # in the data chunk, before the samples
    included_header_size: int = 0  # the part of its own header that a chunk's size includes


CONTAINER_FORMATS = {
    **dict.fromkeys([b"RIFF", b"RF64", b"BW64"], ContainerFormat(12, struct.Struct("<4sI"), 2)),
    b"RIFX": ContainerFormat(12, struct.Struct(">4sI"), 2),
    b"riff": ContainerFormat(40, struct.Struct("<4s12xQ"), 8, included_header_size=24),
    b"FORM": ContainerFormat(12, struct.Struct(">4sI"), 2, data_prefix_size=8),
    b"caff": ContainerFormat(8, struct.Struct(">4sQ"), 1, data_prefix_size=4),
}


class FileLayout(NamedTuple):
    """The samples are `data_size` bytes from `data_offset`. If `is_unfinished`, the header states another size."""

    data_offset: int
    data_size: int
    is_big_endian: bool
    metadata_chunks: dict[bytes, bytes]  # all other chunks, by ID
    is_unfinished: bool = False


def read_layout(path: Path) -> FileLayout | None:
    """Return the file's layout, or None for any other format. Raise `UserError` if the file is truncated."""
    with path.open("rb") as file:
        header = file.read(12)
        if header.startswith(b".snd") and len(header) == 12:
            data_offset, data_size = struct.unpack(">4xII", header)
            layout = FileLayout(data_offset, data_size, is_big_endian=True, metadata_chunks={})
            return _reconcile_data_size(path, file, layout, None)
        container = CONTAINER_FORMATS.get(header[:4])
        return None if container is None else _read_chunks(path, file, container)


def get_metadata_chunk(layout: FileLayout | None, chunk_id: bytes) -> bytes:
    """Return the content of a chunk, which is empty if the file has none with that ID."""
    return layout.metadata_chunks.get(chunk_id, b"") if layout else b""


def _read_chunks(path: Path, file: BinaryIO, container: ContainerFormat) -> FileLayout | None:
    file_size = path.stat().st_size
    chunk_header = container.chunk_header
    metadata_chunks: dict[bytes, bytes] = {}
    layout = None
    position = container.first_chunk_offset
    while position + chunk_header.size <= file_size:
        file.seek(position)
        chunk_id, stated_size = chunk_header.unpack(file.read(chunk_header.size))
        content_offset = position + chunk_header.size
        content_size = max(0, stated_size - container.included_header_size)
        if chunk_id in (b"data", b"SSND") and layout is None:
            if len(metadata_chunks.get(b"ds64", b"")) >= 16:  # RF64's 64-bit sizes
                (content_size,) = struct.unpack_from("<8xQ", metadata_chunks[b"ds64"])
            stated_layout = FileLayout(
                data_offset=content_offset + container.data_prefix_size,
                data_size=max(0, content_size - container.data_prefix_size),
                is_big_endian=chunk_header.format.startswith(">"),
                metadata_chunks=metadata_chunks,
            )
            layout = _reconcile_data_size(path, file, stated_layout, container)
            if layout.is_unfinished:
                break
        elif not chunk_id.isascii() or not chunk_id.decode().isprintable():
            break
        elif len(metadata_chunks) < MAX_METADATA_CHUNKS:
            max_size = MAX_WAMD_CHUNK_BYTES if chunk_id == b"wamd" else MAX_METADATA_CHUNK_BYTES
            metadata_chunks[chunk_id] = file.read(min(content_size, max_size))
        position = content_offset + content_size + -content_size % container.alignment
    return layout


def _reconcile_data_size(
    path: Path, file: BinaryIO, layout: FileLayout, container: ContainerFormat | None
) -> FileLayout:
    """Correct a data size that was never written, as in a stream, or not updated before a power failure."""
    stated_size = layout.data_size
    available_size = max(0, path.stat().st_size - layout.data_offset)
    file.seek(layout.data_offset + min(stated_size, available_size))
    trailing_bytes = file.read(MAX_PADDING_BYTES)
    if stated_size == available_size or _is_metadata(trailing_bytes, available_size - stated_size, container):
        return layout
    if container == CONTAINER_FORMATS[b"RIFF"]:
        frame_size = max(1, int.from_bytes(get_metadata_chunk(layout, b"fmt ")[BLOCK_ALIGN_FIELD], "little"))
        corrected_size = frontier_labs.correct_data_size(path, layout.data_offset, stated_size, frame_size)
        if corrected_size is not None:
            return layout._replace(data_size=corrected_size, is_unfinished=True)
    is_placeholder = not stated_size or any(abs(size - stated_size) < 256 for size in PLACEHOLDER_SIZES)
    if stated_size > available_size and not is_placeholder:
        raise UserError(
            f"{path} is truncated: it has {available_size:,} of its {stated_size:,} bytes of samples. Copy it again."
        )
    has_trailing_samples = len(trailing_bytes) == MAX_PADDING_BYTES and any(trailing_bytes)
    if is_placeholder or has_trailing_samples:
        return layout._replace(data_size=available_size, is_unfinished=True)
    return layout


def _is_metadata(trailing_bytes: bytes, trailing_size: int, container: ContainerFormat | None) -> bool:
    """Return whether the bytes after the samples start an ID3 tag, or a chunk that fits in `trailing_size`."""
    if trailing_bytes.startswith(b"ID3"):
        return True
    if container is None:
        return False
    match = re.match(rb"\0{0,%d}([ -~]{4})" % (container.alignment - 1), trailing_bytes)
    if not match or len(trailing_bytes) < match.start(1) + container.chunk_header.size:
        return False
    _, chunk_size = container.chunk_header.unpack_from(trailing_bytes, match.start(1))
    return chunk_size <= trailing_size
