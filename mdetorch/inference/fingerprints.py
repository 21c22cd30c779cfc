"""Fingerprints of everything that a result depends on, which let `detect` and `summary` skip finished work.

A job fingerprint covers the package version, the model and the settings. Version 0.2.0 hashed its own version and the
model in file format 2. That legacy fingerprint is accepted too, so the output directories of 0.2.0 still resume.

Fingerprints are stored in output directories. Changing the structure of a hashed value makes their jobs start again.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mdetorch import __version__
from mdetorch.inference.files import FileSequenceProcessor
from mdetorch.io.consecutive import FileTimeline
from mdetorch.io.file_identity import format_file_version, hash_bytes
from mdetorch.io.model_file import serialize_as_format_2, serialize_model
from mdetorch.io.paths import make_absolute

if TYPE_CHECKING:
    from mdetorch.classifier import Classifier
    from mdetorch.monitor import Monitor

LEGACY_VERSION = "0.2.0"
# Per-file digests are always combined with a job fingerprint, so they need not follow the package version.
FILE_DIGEST_VERSION = "0.2.0"
CONTEXT_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class JobIdentity:
    """The models and settings that determine a job's results."""

    monitor: Monitor
    settings: Mapping[str, Any]
    classifier: Classifier | None = None

    def compute_fingerprint(self) -> str:
        """Return the fingerprint that this version stores with its results."""
        settings = dict(self.settings)
        if self.classifier is not None:
            settings["classifier"] = _compute_digest(__version__, serialize_model(self.classifier.to_file()), {})
        return _compute_digest(__version__, serialize_model(self.monitor.to_file()), settings)

    def compute_legacy_fingerprint(self) -> str | None:
        """Return the fingerprint that version 0.2.0 stored, or None unless every model came from format 1 or 2."""
        settings = dict(self.settings)
        if self.classifier is not None:
            classifier_bytes = serialize_as_format_2(self.classifier.to_file())
            if classifier_bytes is None:
                return None
            settings["classifier"] = _compute_digest(LEGACY_VERSION, classifier_bytes, {})
        monitor_bytes = serialize_as_format_2(self.monitor.to_file())
        return None if monitor_bytes is None else _compute_digest(LEGACY_VERSION, monitor_bytes, settings)


def compute_context_digests(processor: FileSequenceProcessor, timeline: FileTimeline) -> dict[int, str]:
    """Map each file index to a digest of the files that are processed with that file, or to "" if there are none."""
    digests = {}
    for sequence in timeline.sequences:
        versions = [format_file_version(file.path) for file in sequence]
        for position, file in enumerate(sequence):
            segment = processor.create_segment(sequence, position, position + 1)
            if segment.is_standalone:
                digests[file.index] = ""
                continue
            left_count = len(segment.left_context)
            segment_versions = versions[position - left_count : position + 1 + len(segment.right_context)]
            digest = _compute_digest(FILE_DIGEST_VERSION, b"", {str(left_count): segment_versions})
            digests[file.index] = digest[:CONTEXT_DIGEST_LENGTH]
    return digests


class SummaryKeys:
    """The keys of each file's result in a summary log.

    The constructor records the file versions. Call it before reading the audio, because a recorder may be appending.
    """

    def __init__(self, processor: FileSequenceProcessor, timeline: FileTimeline) -> None:
        context_digests = compute_context_digests(processor, timeline)
        self._file_identities = {}
        for file in timeline.files:
            identity = [
                format_file_version(file.path),
                context_digests[file.index],
                file.start,
                timeline.clock.timezone,
            ]
            self._file_identities[file.index] = {str(make_absolute(file.path)): identity}

    def compute(self, job_fingerprint: str | None) -> dict[int, str]:
        """Map each file index to its key in the job with `job_fingerprint`. None has no keys."""
        if job_fingerprint is None:
            return {}
        return {
            file_index: _compute_digest(FILE_DIGEST_VERSION, job_fingerprint.encode(), identity)
            for file_index, identity in self._file_identities.items()
        }


def _compute_digest(version: str, content: bytes, settings: Mapping[str, Any]) -> str:
    return hash_bytes(json.dumps([version, hash_bytes(content), settings], sort_keys=True, default=str).encode())
