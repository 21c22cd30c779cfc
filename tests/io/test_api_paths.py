"""Path arguments of the Python API."""

import shutil

import pytest

import mdetorch


@pytest.fixture
def home_directory(scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    return shutil.copytree(scene / "test", tmp_path / "home")


@pytest.mark.torchscript
@pytest.mark.parametrize("model_fixture", ["monitor", "classifier"])
def test_tilde_expands_to_home_directory(request, model_fixture, home_directory, tmp_path):
    request.getfixturevalue(model_fixture).save("~/saved.ckpt")
    model = mdetorch.load("~/saved.ckpt")
    model.export("~/saved.pt")
    predict = model.detect if model_fixture == "monitor" else model.classify
    assert predict("~/room.wav") == predict(home_directory / "room.wav")
    if model_fixture == "monitor":
        assert model.plot("~/room.wav").axes
    assert list(tmp_path.iterdir()) == [home_directory]
    assert (home_directory / "saved.pt").is_file()


def test_file_name_may_start_with_tilde(monitor, home_directory):
    path = home_directory / "room.wav"
    assert monitor.detect(shutil.copy(path, "~draft.wav")) == monitor.detect(path)


def test_directory_is_not_reported_as_missing_file(monitor, scene):
    with pytest.raises(mdetorch.UserError, match="is a directory"):
        monitor.detect(scene / "train")
