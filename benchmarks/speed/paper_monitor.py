"""Time the paper's four-class monitor on 8 kHz audio, against torchaudio's MelSpectrogram alone.

The monitor is trained on the demo data, and the audio is the demo's test recording, repeated.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

import numpy as np
import torch
from torchaudio.transforms import MelSpectrogram

from benchmarks.cli import add_overrides_option
from benchmarks.monitors import train_monitor
from benchmarks.speed.timing import add_rounds_option, measure_best_seconds
from benchmarks.tables import print_header, print_row
from mdetorch.io.audio import read_audio
from mdetorch.synthetic.machine_room import write_machine_room

PAPER_OVERRIDES = ("experiment=mde_dmd", "features=paper")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--seconds", type=int, default=3600, help="the duration of the audio (%(default)s)")
    add_rounds_option(parser, 5)
    add_overrides_option(parser)


def run_command(arguments: Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory:
        write_machine_room(Path(directory))
        monitor = train_monitor(Path(directory, "train"), [*PAPER_OVERRIDES, "monitor.epochs=10", *arguments.overrides])
        samples = read_audio(Path(directory, "test", "room.wav"), monitor.sample_rate)[0]
    bands = monitor.design.bands
    waveform = torch.from_numpy(np.resize(samples, arguments.seconds * bands.sample_rate))
    mel_spectrogram = MelSpectrogram(
        bands.sample_rate, bands.window, hop_length=bands.hop, n_mels=bands.count, window_fn=torch.hamming_window
    )
    seconds = measure_best_seconds(
        {"monitor": lambda: monitor.detect(waveform, bands.sample_rate), "mel": lambda: mel_spectrogram(waveform)},
        arguments.rounds,
    )
    print_header(["Threads", "Monitor, s", "MelSpectrogram, s", "Ratio", "Monitor, times real time"], 0)
    values = [seconds["monitor"], seconds["mel"], seconds["monitor"] / seconds["mel"]]
    speed = arguments.seconds / seconds["monitor"]
    print_row([torch.get_num_threads(), *(f"{value:.2f}" for value in values), f"{speed:,.0f}"])
