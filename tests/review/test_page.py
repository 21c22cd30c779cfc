"""End-to-end tests of the page in Chromium."""

import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

import mdetorch


class LabelRow(NamedTuple):
    onset: float
    offset: float
    label: str


def wait_until_idle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def wait_for_spectrogram(page):
    """Return the visible plot once its image has loaded."""
    plot = page.locator("section:visible .figure .plot")
    expect(plot).to_have_attribute("aria-busy", "false")
    assert plot.locator("img").evaluate("image => image.naturalWidth") > 100
    return plot


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        wait_until_idle(page)


def enter_label(page, label):
    page.keyboard.press("l")
    page.get_by_role("dialog").get_by_label("Class").fill(label)
    press_keys(page, "Enter")


def drag_pointer(page, start, stop, duration=8.5):
    """Drag from `start` to `stop` seconds in a plot that shows `duration` seconds."""
    box = wait_for_spectrogram(page).bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] * start / duration, y)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * stop / duration, y, steps=3)
    page.mouse.up()
    wait_until_idle(page)


def read_rows(path):
    lines = (line.split("\t") for line in path.read_text().splitlines())
    return [LabelRow(float(onset), float(offset), label) for onset, offset, label in lines]


def read_event_labels(path):
    return [row.label for row in read_rows(path) if row.label != "reviewed"]


def test_queue_shortcuts_decide_undo_and_redo(start_server, open_page, audio_directory, monitor_run):
    page = open_page(start_server(audio_directory, monitor_run).url)
    label_path = audio_directory / "room.txt"
    expect(page.locator("#detection h2")).to_have_text("irregular")  # the default order is by novelty
    expect(page.locator("#detection .description")).to_contain_text("Hz")
    expect(page.locator("#detection .frequency-axis")).to_contain_text("3 kHz")
    wait_for_spectrogram(page)
    page.keyboard.press("Space")
    expect(page.locator("#playback-status")).to_have_text("Playing")

    page.get_by_label("Order").select_option("time")
    expect(page.locator("#detection h2")).to_have_text("beep")
    press_keys(page, "a", "r")
    enter_label(page, "warble")
    press_keys(page, "1")
    assert read_event_labels(label_path) == ["beep", "background", "warble", "beep"]
    expect(page.locator("#progress")).to_have_text("4 of 5 decided")

    press_keys(page, "z")
    expect(page.locator("#detection h2")).to_have_text("hiss")
    assert read_event_labels(label_path) == ["beep", "background", "warble"]
    page.reload()
    expect(page.locator("#upcoming h3")).to_have_text("2 detections in the queue")
    press_keys(page, "y")
    assert len(read_event_labels(label_path)) == 4
    press_keys(page, "z", "z", "z", "z")
    assert not label_path.exists()  # an empty file would label the whole recording as background


def test_filtered_random_decisions_update_precision(start_server, open_page, audio_directory, monitor_run):
    page = open_page(start_server(audio_directory, monitor_run).url)
    page.get_by_label("Score from").fill("1000")
    press_keys(page, "Tab")
    expect(page.locator("#no-detection")).to_contain_text("No detection passes")
    page.get_by_label("Score from").fill("")
    page.locator("[name=label]").select_option("hiss")
    page.get_by_label("Order").select_option("random")
    expect(page.locator("#upcoming h3")).to_have_text("2 detections in the queue")
    press_keys(page, "a", "n")
    expect(page.locator("#precision li", has_text="hiss")).to_contain_text("50% (1–99%) of 2")


def test_stale_tab_cannot_overwrite_decision(start_server, open_page, audio_directory, monitor_run):
    url = start_server(audio_directory, monitor_run).url
    first_page = open_page(url)
    second_page = open_page(url)
    press_keys(first_page, "a")
    press_keys(second_page, "n")
    expect(second_page.locator("#message")).to_contain_text("changed elsewhere")
    assert read_event_labels(audio_directory / "room.txt") == ["irregular"]
    press_keys(second_page, "a")
    assert len(read_event_labels(audio_directory / "room.txt")) == 2


def test_retraining_adds_class_from_labelled_cluster(start_server, open_page, audio_directory, monitor_run, tmp_path):
    for name in ("second", "third", "fourth"):
        shutil.copy(audio_directory / "room.wav", audio_directory / f"{name}.wav")
    base_model_bytes = (monitor_run / "model.ckpt").read_bytes()
    page = open_page(start_server(audio_directory, monitor_run).url)
    press_keys(page, "t", "Enter")
    expect(page.locator("#message")).to_contain_text("Nothing has been reviewed")

    press_keys(page, "g")
    expect(page.locator("#unknown .card")).to_have_count(4)
    press_keys(page, "e", "x")
    enter_label(page, "warble")
    expect(page.locator("#unknown .card")).to_have_count(1)
    assert [read_event_labels(path) for path in audio_directory.glob("*.txt")] == [["warble"]] * 3
    press_keys(page, "q")
    page.get_by_label("Order").select_option("time")
    page.locator("[name=label]").select_option("beep")
    expect(page.locator("#detection h2")).to_have_text("beep")
    press_keys(page, *["a"] * 6)

    press_keys(page, "t", "Enter")
    expect(page.locator("#training progress")).to_be_visible()
    expect(page.locator("#training progress")).to_be_hidden(timeout=200_000)
    assert "3\nevents fixed" in page.inner_text("#training")
    assert mdetorch.load(tmp_path / "runs" / "site").labels == ["background", "beep", "hiss", "warble", "irregular"]
    assert (monitor_run / "model.ckpt").read_bytes() == base_model_bytes
    press_keys(page, "m", "q")
    page.locator("[name=label]").select_option("warble")
    page.locator("[name=recording]").select_option(label="third.wav")
    expect(page.locator("#upcoming h3")).to_have_text("1 detection in the queue")  # the deselected card


def test_events_can_be_drawn_moved_and_deleted_without_model(start_server, open_page, audio_directory):
    page = open_page(start_server(audio_directory).url)
    label_path = audio_directory / "room.txt"
    drag_pointer(page, 1, 2)
    enter_label(page, "beep")
    assert read_rows(label_path)[0] == (pytest.approx(1, abs=0.02), pytest.approx(2, abs=0.02), "beep")
    drag_pointer(page, 1.5, 4.5)
    moved_row = read_rows(label_path)[0]
    assert (moved_row.onset, moved_row.offset) == pytest.approx((4, 5), abs=0.03)
    drag_pointer(page, 5, 6)
    assert [(row.onset, row.offset) for row in read_rows(label_path)] == [pytest.approx((4, 6), abs=0.04)] * 2
    press_keys(page, "t", "Enter")
    expect(page.locator("#message")).to_contain_text("requires reviewed background")

    press_keys(page, "w", "v")
    assert (0, 8.5, "reviewed") in read_rows(label_path)
    press_keys(page, "ArrowDown", "Delete")
    assert read_rows(label_path) == [(0, 8.5, "reviewed")]
    press_keys(page, "Shift+ArrowRight", "Shift+ArrowRight", "1", "ArrowRight")
    assert read_rows(label_path)[1] == (pytest.approx(4.085, abs=0.03), pytest.approx(4.255, abs=0.03), "beep")
    press_keys(page, "t", "Enter", "c")
    expect(page.locator("#training")).to_have_text("Cancelled.")


def test_new_region_prompts_for_undecided_detections(start_server, open_page, audio_directory, monitor_run):
    page = open_page(start_server(audio_directory, monitor_run).url)
    press_keys(page, "w")
    page.keyboard.press("v")
    expect(page.get_by_role("dialog")).to_contain_text("5 undecided detections")
    press_keys(page, "Enter")
    assert read_event_labels(audio_directory / "room.txt") == ["beep", "hiss", "irregular", "hiss", "beep"]


def test_similarity_search_works_without_model(start_server, open_page, audio_directory, scene):
    first_beep, second_beep = (row for row in read_rows(scene / "test" / "room.txt") if row.label == "beep")
    page = open_page(start_server(audio_directory).url)
    drag_pointer(page, first_beep.onset, first_beep.offset)
    press_keys(page, "f")
    expect(page.locator("#similar .details")).to_contain_text("select those")
    press_keys(page, "ArrowRight", "h")
    enter_label(page, "beep")
    onsets = [row.onset for row in read_rows(audio_directory / "room.txt") if row.label == "beep"]
    assert onsets == pytest.approx([first_beep.onset, second_beep.onset], abs=0.2)


def test_ten_hour_recording_can_be_zoomed_and_scrolled(start_server, open_page, tmp_path):
    soundfile.write(tmp_path / "night.wav", np.random.default_rng(0).normal(0, 0.01, 36_000 * 200), 200)
    page = open_page(start_server(tmp_path / "night.wav").url)
    press_keys(page, "0")
    wait_for_spectrogram(page)
    expect(page.locator("#recording .time-axis")).to_contain_text("10:00:00")
    press_keys(page, "+", "j", "j", *["+"] * 12)
    wait_for_spectrogram(page)
    expect(page.locator("#recording .time-axis span").first).to_have_text(re.compile(r"^5:00:0"))


def test_markup_is_rendered_as_text_and_corrupt_recording_is_reported(start_server, open_page, audio_directory):
    markup = "<img src=x onerror=alert(1)>"
    (audio_directory / "room.wav").rename(audio_directory / f"{markup}.wav")
    (audio_directory / "broken.wav").write_bytes(b"RIFF and no more")
    page = open_page(start_server(audio_directory).url)
    expect(page.locator("#problems")).to_contain_text("broken.wav")
    expect(page.locator("#recording h2")).to_have_text(f"{markup}.wav")
    drag_pointer(page, 1, 2)
    enter_label(page, markup)
    expect(page.locator("#recording .box b")).to_have_text(markup)
    assert read_event_labels(audio_directory / f"{markup}.txt") == [markup]
    press_keys(page, ".")
    expect(page.locator("#recording .load-error")).to_contain_text("broken.wav")


def test_decision_persists_after_server_process_is_killed(open_page, audio_directory, monitor_run):
    command = [sys.executable, "-m", "mdetorch", "review", audio_directory, "--model", monitor_run, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/[\w-]{32}/", url)
            page = open_page(url)
            expect(page.locator("#detection h2")).to_have_text("irregular")
            press_keys(page, "a")
        finally:
            server.kill()
    assert read_event_labels(audio_directory / "room.txt") == ["irregular"]
    press_keys(page, "a")
    expect(page.locator("#message")).to_contain_text("The review server has stopped")
