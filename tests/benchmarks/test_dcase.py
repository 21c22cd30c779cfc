"""The reader of the DCASE task 2 layout."""

import numpy as np
import pytest
import soundfile

from benchmarks import BenchmarkError
from benchmarks.dcase import read_sections
from benchmarks.recordings import Event


def write_clips(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(directory / f"{name}.wav", np.zeros(4000), 8000)


def test_clips_are_grouped_by_machine_and_section(tmp_path):
    write_clips(
        tmp_path,
        "fan/train/section_00_source_train_normal_0000_m-n_W",
        "fan/train/section_00_target_train_normal_0000_vel_1.5",
        "fan/train/section_01_source_train_normal_0000",
        "fan/train/section_02_source_train_normal_0000",
        "fan/test/section_00_source_test_anomaly_0001",
        "fan/test/section_00_target_test_normal_0001",
        "fan/target_test/section_01_target_test_normal_0001",
        "ToyCar/train/normal_id_04_00000000",
        "ToyCar/test/anomaly_id_04_00000000",
        "ToyCar/test/normal_id_04_00000000",
    )
    sections = {section.name: section for section in read_sections(tmp_path)}
    assert {name: len(section.train) for name, section in sections.items()} == {
        "ToyCar/id_04": 1,
        "fan/section_00": 2,
        "fan/section_01": 1,
    }
    for name in ("ToyCar/id_04", "fan/section_00"):
        assert [clip.events for clip in sections[name].test] == [[Event(0, 0.5, "irregular")], []]
    assert [section.name for section in read_sections(tmp_path / "ToyCar")] == ["ToyCar/id_04"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "has no DCASE task 2 data"),
        (["fan/train/normal_id_00_0", "fan/test/id_00_00000000"], "has no section and label in its name"),
        (["fan/train/normal_id_00_0", "fan/test/normal_id_02_0"], "id_02, but no training clips"),
    ],
)
def test_invalid_layout_raises_error(names, message, tmp_path):
    write_clips(tmp_path, *names)
    with pytest.raises(BenchmarkError, match=message):
        read_sections(tmp_path)
