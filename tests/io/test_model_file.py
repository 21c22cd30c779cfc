import pickle
import resource
from pathlib import Path

import pytest
import torch

import mdetorch
from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.io.model_file import read_model, write_model

CONFIG = {"labels": ["café", "=A1"], "block": {"before": 3}, "top_hz": None}
STATE = {"weight": torch.arange(5000.0)}


@pytest.fixture
def path(tmp_path):
    write_model(tmp_path / "model.ckpt", "monitor", CONFIG, STATE)
    return tmp_path / "model.ckpt"


def test_model_round_trips_from_its_file_or_directory(path):
    for file in (read_model(path), read_model(path.parent)):
        assert (file.kind, file.config) == ("monitor", CONFIG)
        torch.testing.assert_close(file.state, STATE)
    write_model(path.with_name("second.ckpt"), "monitor", CONFIG, STATE)
    assert path.with_name("second.ckpt").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: b"text",
        lambda content: content[:9000],
        lambda content: content[:-5],
        lambda content: content[:9000] + b"x" + content[9001:],
    ],
)
def test_corrupt_file_is_rejected(path, corrupt):
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(UserError, match=r"model\.ckpt is not a model file, or is truncated or damaged"):
        read_model(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"format": None}, "not an mdetorch model"), ({"version": 99}, "Upgrade"), ({"kind": "os.system"}, "damaged")],
)
def test_foreign_or_newer_file_is_rejected(path, changes, message):
    torch.save(torch.load(path) | changes, path)
    with pytest.raises(UserError, match=message):
        read_model(path)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_inconsistent_file_is_rejected_with_its_path_and_format(path, version):
    torch.save(torch.load(path) | {"version": version}, path)
    with pytest.raises(UserError, match=rf"Cannot load .*model\.ckpt: .* \(format version {version}\)"):
        mdetorch.load(path)


@pytest.mark.torchscript
def test_torchscript_file_is_rejected(path):
    torch.jit.script(torch.nn.Identity()).save(str(path))
    with pytest.raises(UserError, match="is an exported model"):
        read_model(path)


@pytest.mark.parametrize(("save", "message"), [(torch.save, "pickled objects"), (pickle.dump, "not a model file")])
def test_loading_executes_no_code(path, save, message):
    marker_path = path.with_name("executed")

    class Payload:
        def __reduce__(self):
            return Path.touch, (marker_path,)

    with path.open("wb") as file:
        save({"format": "mdetorch", "spec": Payload()}, file)
    with pytest.raises(UserError, match=message):
        read_model(path)
    assert not marker_path.exists()


def test_write_to_a_full_disk_keeps_the_existing_file(path):
    original = path.read_bytes()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, hard_limit))
    try:
        with pytest.raises(UserError, match="cannot be written"):
            write_model(path, "classifier", CONFIG, STATE)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert path.read_bytes() == original
    assert list(path.parent.iterdir()) == [path]


def test_detector_block_over_the_limit_is_rejected():
    limits.check_block(100, 1000)
    with pytest.raises(UserError, match="over the limit"):
        limits.check_block(100, 1001)
