"""The jobs of the scaling benchmark, as command lines and as Python calls.

Run as a module, it times one Python call in its own process. It imports torch lazily, so that the parent stays small.
"""

import importlib
import json
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

import mdetorch
from benchmarks.speed.timing import SHORT_TRAINING, Task

SAMPLE_RATE = 8000


class Job(NamedTuple):
    """A job's `name` and paths. `hop_override` sets the hop of a monitor that it trains."""

    name: str
    model: str
    data: str
    output: str
    hop_override: str

    @property
    def audio_path(self) -> Path:
        return Path(self.data, "0.wav")


def get_command_arguments(job: Job) -> list[str]:
    """Return the arguments of `mdetorch` for `job`."""
    name, model, data, output, hop_override = job
    if name.startswith("export"):
        return ["export", model, output]
    return {
        "--help": ["--help"],
        "train": ["train", data, SHORT_TRAINING, hop_override, "--out", output],
        "train classifier": ["train", data, "task=classify", SHORT_TRAINING, "--out", output],
        "fine-tune": ["train", data, f"init={model}", SHORT_TRAINING, "--out", output],
        "detect": ["detect", model, data, "--out", output],
        "detect with report": ["detect", model, data, "--out", output, "--report"],
        "summary": ["summary", model, data],
        "calibrate": ["calibrate", model, data, "--alarms-per-hour", "10", "--out", f"{output}/model.ckpt"],
        "listen": ["listen", model, "--input", "-"],
        "evaluate": ["evaluate", model, data],
        "evaluate with report": ["evaluate", model, data, "--out", output],
        "classify": ["classify", model, data],
    }[name]


def prepare_call(job: Job) -> Task:
    """Import the modules and load the model of `job`, and return the call to time."""
    if job.name.startswith("exported"):
        return _prepare_exported_call(Path(job.model), job.audio_path)
    if job.name in ("train", "fine-tune"):
        importlib.import_module("mdetorch.training.monitor.train")
        if job.name == "train":
            return partial(mdetorch.train, job.data, SHORT_TRAINING, job.hop_override)
        return partial(mdetorch.finetune, job.model, job.data, SHORT_TRAINING)
    model: Any = mdetorch.load(job.model)
    if job.name == "evaluate":
        from mdetorch.evaluation.monitor import evaluate_monitor
        from mdetorch.io.options import DataOptions
        from mdetorch.io.recordings import find_recordings

        return lambda: evaluate_monitor(model, find_recordings(Path(job.data), DataOptions()).recordings)
    if job.name == "calibrate":
        return partial(model.calibrate, job.data, 10)
    if job.name == "listen":
        stream = model.stream()
        chunks = list(_read_blocks(job.audio_path, 0.032))
        return lambda: [*map(stream.push, chunks), stream.flush()]
    if job.name == "export .pt":
        return partial(model.export, job.output)
    return partial(getattr(model, job.name), job.audio_path)


def _prepare_exported_call(model_path: Path, audio_path: Path) -> Task:
    """TorchScript streams the file to events. The other formats map all of its samples to scores."""
    if model_path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(model_path)
        inputs = {session.get_inputs()[0].name: soundfile.read(audio_path, dtype="float32")[0]}
        return partial(session.run, None, inputs)
    import torch

    torch.set_grad_enabled(False)
    if model_path.suffix == ".pt2":
        waveform = torch.from_numpy(soundfile.read(audio_path, dtype="float32")[0])
        return partial(torch.export.load(model_path).module(), waveform)
    model = torch.jit.load(model_path)

    def stream_file() -> None:
        state = model.start()
        for block in _read_blocks(audio_path, 120):
            _, _, state = model.push(torch.from_numpy(block), state)
        model.flush(state)

    return stream_file


def _read_blocks(path: Path, seconds: float) -> Iterator[np.ndarray]:
    return soundfile.blocks(path, round(seconds * SAMPLE_RATE), dtype="float32")


def main() -> None:
    call = prepare_call(Job(*sys.argv[1:]))
    start = time.perf_counter()
    cpu_start = time.process_time()
    call()
    print(json.dumps({"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu_start}))


if __name__ == "__main__":
    main()
