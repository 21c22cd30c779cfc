"""The model file: a config of plain values and a state dict, under a format version. Loading executes no code."""

import io
import pickle
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mdetorch.errors import UserError
from mdetorch.io.atomic import write_bytes
from mdetorch.io.migrations import MIGRATIONS, VERSION, upgrade_model
from mdetorch.io.paths import expand_path, is_audio

FORMAT = "mdetorch"
MODEL_NAME = "model.ckpt"
EXCERPTS_NAME = "normal.npz"  # beside a run's model: excerpts of its training audio, for reports
RUN_RECORD = ".run.json"  # marks a run directory from its start


class ModelFile(NamedTuple):
    """A model of the current format. `version` is the format that it was stored in, at `path`."""

    kind: str
    config: dict[str, Any]
    state: dict[str, Tensor]
    version: int = VERSION
    path: Path | None = None

    @contextmanager
    def wrap_load_errors(self) -> Iterator[None]:
        """Convert the errors that an inconsistent file causes into a `UserError` that names it."""
        try:
            yield
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, ZeroDivisionError) as error:
            raise UserError(
                f"Cannot load {self.path}: its state dict does not match its config "
                f"(format version {self.version}): {error}"
            ) from error


def serialize_model(file: ModelFile) -> bytes:
    """Return the content of a model file. The same model always gives the same bytes."""
    content = {"format": FORMAT, "version": VERSION, "kind": file.kind, "spec": file.config}
    return _serialize(content, file.state)


def write_model(path: str | Path, kind: str, config: dict[str, Any], state: dict[str, Tensor]) -> None:
    content = serialize_model(ModelFile(kind, config, state))
    torch.load(io.BytesIO(content), weights_only=True)  # a config that is not plain must fail now, not when loaded
    write_bytes(path, content)


def read_model(path_or_run: str | Path) -> ModelFile:
    """Read a model file or a run directory's model, and migrate it to the current format."""
    path = resolve_model_path(path_or_run)
    content = _read_content(path)
    file = ModelFile(content["kind"], content["spec"], content["state"], content["version"], path)
    with file.wrap_load_errors():
        config, state = upgrade_model(file.kind, file.config, file.state, file.version)
    return file._replace(config=config, state=state)


def resolve_model_path(path_or_run: str | Path) -> Path:
    """Return the path itself, or that of the model in a run directory."""
    path = expand_path(path_or_run)
    if (path / MODEL_NAME).is_file():
        return path / MODEL_NAME
    if (path / RUN_RECORD).is_file():
        raise UserError(f"{path} is a run that has not finished. If it was stopped, repeat its command to resume.")
    if path.is_dir():
        raise UserError(f"{path} has no {MODEL_NAME}. Give a model file, or the directory of a finished run.")
    if is_audio(path):
        raise UserError(f"{path} is audio, not a model. The model comes first, as in: mdetorch detect MODEL AUDIO")
    if not path.is_file():
        raise UserError(f"{path}: no such model file or run directory.")
    return path


def restore_format_2_state(file: ModelFile) -> dict[str, Tensor] | None:
    """Return the state dict as release 0.2.0 named and ordered it. See `serialize_as_format_2`."""
    content = _restore_format_2(file)
    return None if content is None else content["state"]


def serialize_as_format_2(file: ModelFile) -> bytes | None:
    """Return the bytes that release 0.2.0 would save for this model, if it was loaded from format 1 or 2.

    The job logs and run records of that release identify a model by a hash of these bytes.
    """
    content = _restore_format_2(file)
    return None if content is None else _serialize(content, content["state"])


def _restore_format_2(file: ModelFile) -> dict[str, Any] | None:
    if file.path is None:
        return None
    try:
        content = _read_content(file.path)
    except UserError:  # the file has been moved or deleted since it was loaded
        return None
    if content["version"] > 2 or content["kind"] != file.kind:
        return None
    config, state = upgrade_model(file.kind, content["spec"], content["state"], content["version"], target_version=2)
    if upgrade_model(file.kind, config, state, 2)[0] != file.config:
        return None
    if content["version"] == 1:  # pickle shares identical strings, and the migrated config's keys are interned
        content = {sys.intern(key): value for key, value in content.items()}
    restored = MIGRATIONS[file.kind].restore_format_2_state(file.state)
    return content | {"version": 2, "spec": config, "state": {key: restored[key] for key in state}}


def _serialize(content: dict[str, Any], state: dict[str, Tensor]) -> bytes:
    buffer = io.BytesIO()
    torch.save(content | {"state": {key: tensor.detach().cpu().clone() for key, tensor in state.items()}}, buffer)
    return buffer.getvalue()


def _read_content(path: Path) -> dict[str, Any]:
    content = _load_archive(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise UserError(f"{path} is a PyTorch file, but not an mdetorch model. Give a run's {MODEL_NAME}.")
    version = content.get("version")
    if isinstance(version, int) and version > VERSION:
        raise UserError(f"{path} has format {version}, and this mdetorch reads format {VERSION}. Upgrade mdetorch.")
    state = content.get("state")
    is_complete = (
        isinstance(version, int)
        and version >= 1
        and content.get("kind") in list(MIGRATIONS)
        and isinstance(content.get("spec"), dict)
        and isinstance(state, dict)
        and all(isinstance(tensor, Tensor) for tensor in state.values())
    )
    if not is_complete:
        raise UserError(f"{path} is an mdetorch model with missing or damaged parts.")
    return content


def _load_archive(path: Path) -> object:
    damaged = f"{path} is not a model file, or is truncated or damaged. Copy it again, or give a run's {MODEL_NAME}."
    try:
        with zipfile.ZipFile(path) as archive:
            is_torchscript = any(name.endswith("/constants.pkl") for name in archive.namelist())
            # torch stores its members uncompressed, and does not verify their checksums.
            is_uncompressed = all(member.compress_type == zipfile.ZIP_STORED for member in archive.infolist())
            if is_uncompressed and not is_torchscript and archive.testzip() is None:
                return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path} holds pickled objects, which an mdetorch model never does. Nothing was run.") from None
    except PermissionError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except Exception as error:  # zipfile and torch raise many types for a malformed archive
        raise UserError(damaged) from error
    if is_torchscript:
        raise UserError(f"{path} is an exported model, for torch.jit.load. Give the {MODEL_NAME} that it came from.")
    raise UserError(damaged)
