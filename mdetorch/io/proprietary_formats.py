"""Recorders' proprietary audio formats, which are recognized so that a message can name the converter."""

from pathlib import Path, PurePath
from typing import NamedTuple

from mdetorch.errors import UserError


class ProprietaryFormat(NamedTuple):
    """The name of a format, and the program that converts it to WAV."""

    name: str
    converter: str

    @property
    def skip_reason(self) -> str:
        return f"{self.name} format; convert it to WAV with {self.converter}"


FORMAT_BY_SUFFIX = {
    ".w4v": ProprietaryFormat("Wildlife Acoustics W4V", "Kaleidoscope"),
    ".wac": ProprietaryFormat("Wildlife Acoustics WAC", "Kaleidoscope"),
    ".sud": ProprietaryFormat("SoundTrap SUD", "SoundTrap Host"),
}


def get_proprietary_format(path: PurePath) -> ProprietaryFormat | None:
    """Return the proprietary format that the suffix of `path` indicates, or None."""
    return FORMAT_BY_SUFFIX.get(path.suffix.lower())


def reject_proprietary_format(path: Path) -> None:
    """Raise a `UserError` that names the format and its converter if `path` has a proprietary format."""
    if format := get_proprietary_format(path):
        raise UserError(
            f"{path} is in the {format.name} format, which is not supported. Convert it to WAV with {format.converter}."
        )
