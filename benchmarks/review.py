"""Benchmarks of `mdetorch review`, with monitors that were trained with some classes labelled `ignore`.

groups   the purity of the clusters of `irregular` detections
speed    the latency of the page in headless Chromium, on one long recording
"""

import shutil
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from playwright.sync_api import Page, sync_playwright

from benchmarks import BenchmarkError
from benchmarks.cli import add_data_argument, add_overrides_option
from benchmarks.datasets import find_dataset
from benchmarks.monitors import train_on_recordings
from benchmarks.recordings import BACKGROUND, IGNORE, IRREGULAR, Recording, read_mono, read_split, replace_labels
from benchmarks.tables import print_header, print_row
from mdetorch.io.options import DataOptions
from mdetorch.monitor import Monitor
from mdetorch.review.clustering import cluster_embeddings
from mdetorch.review.session import Session
from mdetorch.review.spans import TICKS_PER_SECOND


class Scenario(NamedTuple):
    dataset: str
    withheld_classes: Sequence[str]


SCENARIOS = [
    Scenario("office", ["knock", "phone"]),
    Scenario("office", ["phone", "speech"]),
    Scenario("office", ["knock", "speech"]),
    Scenario("finch-open", ["a", "c", "g"]),
    Scenario("finch-open", ["b", "d", "j"]),
    Scenario("finch-open", ["f", "h", "k"]),
]
ACCEPT_KEYS = "a" * 100
DETECTION_SELECTOR = '#detection .plot[aria-busy="false"]'
# Returns the milliseconds from a key press to the frame that shows a new spectrogram, and until the page is idle.
MEASURE_KEY_SCRIPT = """async (key) => {
  const plot = document.querySelector("section:not([hidden]) .plot");
  const previousImage = plot.querySelector("img");
  const start = performance.now();
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  do await new Promise(requestAnimationFrame);
  while (previousImage.isConnected || plot.ariaBusy === "true");
  const rendered = performance.now() - start;
  while (document.body.ariaBusy === "true") await new Promise(requestAnimationFrame);
  return { rendered, idle: performance.now() - start };
}"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("mode", choices=["groups", "speed"])
    add_data_argument(parser)
    datasets = sorted({scenario.dataset for scenario in SCENARIOS})
    parser.add_argument("--sets", nargs="+", choices=datasets, default=datasets, help="for groups (default: both)")
    parser.add_argument("--split", choices=["dev", "test"], default="dev", help="for groups (default: dev)")
    parser.add_argument("--hours", type=float, default=5.0, help="of the recording for speed (default: 5)")
    add_overrides_option(parser)


def run_command(arguments: Namespace) -> None:
    def train_for_scenario(scenario: Scenario) -> Monitor:
        recordings = read_split(find_dataset(arguments.data, scenario.dataset) / "train")
        return train_on_recordings(replace_labels(recordings, scenario.withheld_classes, IGNORE), arguments.overrides)

    if arguments.mode == "speed":
        recordings = read_split(find_dataset(arguments.data, SCENARIOS[-1].dataset) / "dev")
        print_latencies(train_for_scenario(SCENARIOS[-1]), recordings, arguments.hours)
        return
    print_header(["Data set", "Withheld classes", "Purity", "Detections", "Groups by majority label"], 2)
    for scenario in SCENARIOS:
        if scenario.dataset in arguments.sets:
            recordings = read_split(find_dataset(arguments.data, scenario.dataset) / arguments.split)
            _print_purity(scenario, cluster_detections(train_for_scenario(scenario), recordings))


def cluster_detections(monitor: Monitor, recordings: Sequence[Recording]) -> list[Counter[str]]:
    """Return the counts of the reference labels in each cluster of `irregular` detections."""
    with tempfile.TemporaryDirectory() as directory:
        for recording in recordings:
            shutil.copy(recording.path, directory)
        session = Session(Path(directory), DataOptions())
        session.start_detection(monitor, "benchmark")
        while session.detections.is_running:
            time.sleep(0.1)
    rows = session.detections.rows
    rows = rows[rows["label"] == IRREGULAR]
    if not len(rows):
        return []
    labels = [_find_reference_label(recordings[row["recording"]], *row["span"] / TICKS_PER_SECOND) for row in rows]
    clusters = cluster_embeddings(np.array(rows["embedding"].tolist()))
    return [Counter(labels[index] for index in cluster) for cluster in clusters]


def print_latencies(monitor: Monitor, recordings: Sequence[Recording], hours: float) -> None:
    """One long recording is the slowest case, because every decision goes into the same label file."""
    samples = np.concatenate([read_mono(recording.path)[0] for recording in recordings])
    sample_rate = soundfile.info(recordings[0].path).samplerate
    with tempfile.TemporaryDirectory() as name:
        model_path = Path(name, "model.ckpt")
        monitor.save(model_path)
        audio_directory = Path(name, "audio")
        audio_directory.mkdir()
        with soundfile.SoundFile(audio_directory / "long.wav", "w", sample_rate, 1, "PCM_16", format="RF64") as file:
            while file.frames < hours * 3600 * sample_rate:
                file.write(samples)
        command = [sys.executable, "-m", "mdetorch", "review", str(audio_directory), f"--model={model_path}"]
        with subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                url = server.stdout.readline().strip()
                if not url:
                    raise BenchmarkError("mdetorch review exited without printing its URL.")
                with sync_playwright() as playwright:
                    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                    page.set_default_timeout(0)
                    _measure_page(page, url)
            finally:
                server.terminate()


def _measure_page(page: Page, url: str) -> None:
    def measure_action(description: str, selector: str, action: Callable[[], object] | None = None) -> None:
        start = time.perf_counter()
        if action:
            action()
        page.wait_for_selector(selector)
        print(f"{description}: {time.perf_counter() - start:.2f} s", flush=True)

    def measure_keys(description: str, keys: str) -> None:
        latencies = [page.evaluate(MEASURE_KEY_SCRIPT, key) for key in keys]
        for stage in ("rendered", "idle"):
            median, high, maximum = np.percentile([latency[stage] for latency in latencies], [50, 95, 100])
            print(f"{description}, until {stage}: median {median:.0f} ms, 95% {high:.0f} ms, maximum {maximum:.0f} ms")

    measure_action("First detection, from opening the URL", DETECTION_SELECTOR, lambda: page.goto(url))
    measure_keys("Next detection, while detection runs", ACCEPT_KEYS)
    measure_action("Remaining detection", '#progress:not(:has-text("Detecting"))')
    print(page.inner_text("#progress"))
    measure_action("Reload after detection", DETECTION_SELECTOR, page.reload)
    measure_keys("Next detection", ACCEPT_KEYS)
    measure_action("Groups view", "#unknown .card", lambda: page.keyboard.press("g"))
    group_size = page.inner_text('#unknown .list [aria-current="true"] .muted')
    saved_selector = '#message:has-text("as normal")'
    measure_action(f"Saving a group of {group_size}", saved_selector, lambda: page.keyboard.press("n"))
    measure_action("Queue view", f"#queue:visible {DETECTION_SELECTOR}", lambda: page.keyboard.press("q"))
    measure_keys("Next detection, after saving the group", ACCEPT_KEYS)
    measure_action("Recording view", '#recording .plot[aria-busy="false"]', lambda: page.keyboard.press("w"))
    print(f"First complete overview: {page.evaluate(MEASURE_KEY_SCRIPT, '0')['rendered'] / 1000:.1f} s")
    measure_keys("Zoom and scroll", "+j" * 16)


def _print_purity(scenario: Scenario, clusters: Sequence[Counter[str]]) -> None:
    detection_count = sum(cluster.total() for cluster in clusters)
    majority_count = sum(max(cluster.values()) for cluster in clusters)
    purity = f"{majority_count / detection_count:.1%}" if detection_count else ""
    group_counts = Counter(max(cluster, key=cluster.__getitem__) for cluster in clusters)
    groups = ", ".join(f"{label} {count}" for label, count in group_counts.items())
    print_row([scenario.dataset, ", ".join(scenario.withheld_classes), purity, detection_count, groups])


def _find_reference_label(recording: Recording, onset: float, offset: float) -> str:
    """Return the label with the most overlap, or `background` for a false alarm."""
    overlaps = {BACKGROUND: 0.0}
    for event in recording.events:
        overlap = max(0.0, min(offset, event.offset) - max(onset, event.onset))
        overlaps[event.label] = overlaps.get(event.label, 0.0) + overlap
    return max(overlaps, key=overlaps.__getitem__)
