import csv
import io

import pytest

import mdetorch


@pytest.fixture(scope="session")
def paper_run(scene, tmp_path_factory):
    """A directory with the paper's k-means monitor, which detects the irregular event without gradient steps."""
    directory = tmp_path_factory.mktemp("paper")
    monitor = mdetorch.train(scene / "train", "experiment=kmeans")
    monitor.configure(min_duration=0.1)
    monitor.save(directory / "model.ckpt")
    return directory


@pytest.fixture
def room_path(scene):
    """The scene's test recording, which has one irregular event."""
    return scene / "test" / "room.wav"


@pytest.fixture
def read_command_table(run_command):
    """Return a function that runs a command and parses its standard output as CSV rows."""

    def read_table(*arguments):
        return list(csv.DictReader(io.StringIO(run_command(*arguments).stdout)))

    return read_table
