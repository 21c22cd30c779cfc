"""Decoding with libsndfile, with an error wherever it would silently return only part of a recording."""

import io
from collections.abc import Buffer, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from mdetorch.errors import UserError
from mdetorch.io.audio import frontier_labs
from mdetorch.io.audio.chunks import FileLayout
from mdetorch.io.audio.reader import CONVERSION_HINT, AudioReader, create_truncation_error

UNKNOWN_FRAME_COUNT = 2**63 - 1
RAW_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # encodings that can be decoded without the header
OGG_SERIAL_NUMBER = slice(14, 18)  # bytes of a page
OGG_HEADER_BYTES = 27  # the last of which counts the segment sizes that follow
OGG_TAIL_BYTES = 1 << 17  # more than the largest page


class _SequentialDecoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Return False, since soundfile otherwise seeks after every read."""
        return False


class _FileSlice(io.FileIO):
    """A view of `size` bytes of a file, from `start_byte`."""

    def __init__(self, path: Path, start_byte: int, size: int) -> None:
        super().__init__(path)
        self.start_byte = start_byte
        self.size = size
        self.seek(0)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            return super().seek(offset, whence) - self.start_byte
        if whence == io.SEEK_END:
            offset += self.size
        return super().seek(self.start_byte + offset) - self.start_byte

    def tell(self) -> int:
        return self.seek(0, io.SEEK_CUR)


class _PatchedFile(io.FileIO):
    """A view of a file whose leading bytes are replaced with `header`."""

    def __init__(self, path: Path, header: bytes) -> None:
        super().__init__(path)
        self.header = header

    def readinto(self, buffer: Buffer) -> int:
        position = self.tell()
        size = super().readinto(buffer)
        replacement = self.header[position : position + size]
        memoryview(buffer)[: len(replacement)] = replacement
        return size


def open_sndfile(path: Path, layout: FileLayout | None, stack: ExitStack) -> AudioReader | None:
    """Open `path` until `stack` is closed. Return None if libsndfile cannot decode all of it."""
    if layout is None and path.suffix.lower() == ".mp3":  # its MP3 decoder would print warnings to stderr
        return None
    ogg_serial_numbers = _read_ogg_serial_numbers(path)
    file = stack.enter_context(io.FileIO(path))
    try:
        decoder = stack.enter_context(_SequentialDecoder(file.fileno(), closefd=False))
    except soundfile.LibsndfileError:
        return None
    if decoder.subtype.startswith("MPEG") or decoder.frames == UNKNOWN_FRAME_COUNT:
        return None  # it would stop at its estimate of an MP3's length
    is_single_opus_stream = decoder.subtype == "OPUS" and len(ogg_serial_numbers) == 1
    if is_single_opus_stream and decoder.samplerate == 48_000 and decoder.channels <= 2:
        # FFmpeg is three times as fast, but decodes only at 48 kHz and orders more than two channels differently.
        from mdetorch.io.audio.ffmpeg import open_ffmpeg

        return open_ffmpeg(path, None, stack)._replace(sample_count=decoder.frames)
    if decoder.format == "FLAC" and (header := frontier_labs.correct_flac_header(path)):
        file = stack.enter_context(_PatchedFile(path, header))
        decoder = stack.enter_context(_SequentialDecoder(file))
    if layout and layout.is_unfinished:
        if not decoder.subtype.startswith(RAW_SUBTYPES):
            return None
        endian = decoder.endian
        if endian == "FILE":
            endian = "BIG" if layout.is_big_endian else "LITTLE"
        file = stack.enter_context(_FileSlice(path, layout.data_offset, layout.data_size))
        decoder = stack.enter_context(
            _SequentialDecoder(file, "r", decoder.samplerate, decoder.channels, decoder.subtype, endian, "RAW")
        )
    return AudioReader(decoder.samplerate, decoder.channels, decoder.frames, partial(_read_blocks, path, file, decoder))


def _read_blocks(
    path: Path, file: io.FileIO, decoder: _SequentialDecoder, block_size: int, start_sample: int
) -> Iterator[np.ndarray]:
    if start_sample >= decoder.frames > 0:
        return
    position = decoder.seek(start_sample) if start_sample else 0
    while True:
        block = decoder.read(min(block_size, decoder.frames - position), "float32", always_2d=True)
        if not len(block):
            break
        position += len(block)
        yield block.T
    decoded_seconds = position / decoder.samplerate
    if position < decoder.frames:
        raise create_truncation_error(path, decoded_seconds, decoder.frames / decoder.samplerate)
    file_size = path.stat().st_size
    if decoder.format == "OGG" and file_size - file.tell() > 2048 + file_size / 100:  # two files were concatenated
        raise UserError(f"{path} continues after {decoded_seconds:.2f} s, where decoding stops. {CONVERSION_HINT}")


def _read_ogg_serial_numbers(path: Path) -> set[bytes]:
    """Return the stream serial numbers of the first and last page, or an empty set if the file is not Ogg."""
    with path.open("rb") as file:
        first_page = file.read(OGG_HEADER_BYTES)
        if not first_page.startswith(b"OggS"):
            return set()
        file.seek(max(0, path.stat().st_size - OGG_TAIL_BYTES))
        tail = file.read()
    last_page = tail[tail.rfind(b"OggS\0") :]
    if not _is_complete_ogg_page(last_page):
        raise UserError(f"{path} is truncated. Copy it again.")
    return {first_page[OGG_SERIAL_NUMBER], last_page[OGG_SERIAL_NUMBER]}


def _is_complete_ogg_page(page: bytes) -> bool:
    if len(page) < OGG_HEADER_BYTES:
        return False
    body_offset = OGG_HEADER_BYTES + page[OGG_HEADER_BYTES - 1]
    return len(page) >= body_offset + sum(page[OGG_HEADER_BYTES:body_offset])
