"""Header faults of Frontier Labs' BAR recorders, with their IDs in the ecoacoustics/known-problems catalogue."""

import re
from functools import lru_cache
from pathlib import Path

from mdetorch.io.audio.reader import NoAudioTrackError
from mdetorch.io.file_identity import FileVersion, get_file_version

WAV_HEADER_BYTES = 44
MAX_STUB_BYTES = 200
SCAN_BYTES = 1 << 20

FLAC_HEADER_BYTES = 26  # up to the end of the sample count in STREAMINFO
FLAC_BLOCK_SIZE = slice(10, 12)
FLAC_COUNT_FIELD = slice(21, 26)  # its low 36 bits are the sample count
FLAC_COUNT_MASK = (1 << 36) - 1
FLAC_TAIL_BYTES = 1 << 16  # more than a frame of these recorders
FLAC_SYNC_PATTERN = re.compile(rb"\xff[\xf8\xf9]")
MAX_FRAME_HEADER_BYTES = 16
CRC16_POLYNOMIAL = 0x18005


def reject_stub(path: Path) -> None:
    """Raise `NoAudioTrackError` for the preallocated WAV header that an interrupted FLAC recording leaves (FL001)."""
    if path.suffix.lower() == ".flac" and path.stat().st_size <= MAX_STUB_BYTES and path.read_bytes()[:4] == b"RIFF":
        raise NoAudioTrackError(f"{path} has no audio: it is only the header of an interrupted recording.")


def correct_data_size(path: Path, data_offset: int, stated_size: int, frame_size: int) -> int | None:
    """Return the size in bytes of a WAV file's samples if `stated_size` has a known fault, and otherwise None.

    FL005: the stated size includes the header. FL003: after a power failure it is still that of the header alone, and
    the preallocated file ends in zeros. `frame_size` is the number of bytes per sample of all channels.
    """
    available_size = path.stat().st_size - data_offset
    if available_size >= 0 and stated_size - available_size in (WAV_HEADER_BYTES, data_offset):
        return available_size
    if stated_size == WAV_HEADER_BYTES and available_size > MAX_STUB_BYTES:
        written_size = _find_written_size(path.absolute(), data_offset, get_file_version(path))
        return min(available_size, written_size + -written_size % frame_size)
    return None


def correct_flac_header(path: Path) -> bytes | None:
    """Return corrected leading bytes if a FLAC file states twice its sample count (FL010), and otherwise None.

    The file must end with an intact frame at exactly half of the stated count, which distinguishes it from a
    truncated file.
    """
    with path.open("rb") as file:
        header = bytearray(file.read(FLAC_HEADER_BYTES))
        if not header.startswith(b"fLaC") or len(header) < FLAC_HEADER_BYTES:
            return None
        file.seek(max(0, path.stat().st_size - FLAC_TAIL_BYTES))
        tail = file.read()
    count_field = int.from_bytes(header[FLAC_COUNT_FIELD])
    stated_count = count_field & FLAC_COUNT_MASK
    block_size = int.from_bytes(header[FLAC_BLOCK_SIZE])
    # The sync code also occurs by chance within frames.
    stop_by_offset = {
        match.start(): _parse_frame_stop(tail[match.start() : match.start() + MAX_FRAME_HEADER_BYTES], block_size)
        for match in FLAC_SYNC_PATTERN.finditer(tail)
    }
    stops = stop_by_offset.values()
    if stated_count in stops or stated_count // 2 not in stops:
        return None
    last_offset = next((offset for offset in reversed(stop_by_offset) if not _compute_crc16(tail[offset:])), None)
    if last_offset is None or stop_by_offset[last_offset] != stated_count // 2:
        return None
    header[FLAC_COUNT_FIELD] = (count_field - stated_count + stated_count // 2).to_bytes(5)
    return bytes(header)


@lru_cache(16)
def _find_written_size(path: Path, data_offset: int, _version: FileVersion) -> int:
    """Return the number of bytes from `data_offset` to the last non-zero byte. `_version` is part of the cache key."""
    with path.open("rb") as file:
        for offset in reversed(range(data_offset, path.stat().st_size, SCAN_BYTES)):
            file.seek(offset)
            if size := len(file.read(SCAN_BYTES).rstrip(b"\0")):
                return offset + size - data_offset
    return 0


def _parse_frame_stop(header: bytes, stream_block_size: int) -> int:
    """Return the index of the sample after the FLAC frame that starts with `header` (RFC 9639, section 9.1)."""
    header = header.ljust(MAX_FRAME_HEADER_BYTES, b"\0")
    leading_one_count = 8 - (header[4] ^ 0xFF).bit_length()  # the number is coded like a UTF-8 character
    number_stop = 4 + max(1, leading_one_count)
    number = header[4] & (0x7F >> leading_one_count)
    for byte in header[5:number_stop]:
        number = (number << 6) | (byte & 0x3F)

    size_code = header[2] >> 4
    if size_code in (6, 7):  # the size follows the number, in one or two bytes
        block_size = int.from_bytes(header[number_stop : number_stop + size_code - 5]) + 1
    elif size_code == 1:
        block_size = 192
    else:
        block_size = (144 if size_code < 6 else 1) << size_code
    is_sample_number = header[1] & 1
    return (number if is_sample_number else number * stream_block_size) + block_size


def _compute_crc16(content: bytes) -> int:
    """Return FLAC's frame checksum, which is 0 over whole frames including their own checksums."""
    remainder = 0
    for byte in content:
        remainder ^= byte << 8
        for _ in range(8):
            remainder <<= 1
            if remainder >> 16:
                remainder ^= CRC16_POLYNOMIAL
    return remainder
