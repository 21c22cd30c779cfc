"""Run a streaming ONNX export with only onnxruntime and numpy.

    mdetorch export runs/pump pump.onnx --streaming
    arecord -t raw -f S16_LE -c 1 -r 16000 | python listen_onnx.py pump.onnx [SECONDS]

The input is 16-bit mono PCM at the model's sample rate. The output is a JSON line for each event once it has ended, and
one for the mean anomaly score of each period of SECONDS (default 60), as in `mdetorch summary`.
"""

import json
import sys
from collections.abc import Iterator
from itertools import count, groupby
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

BYTES_PER_SAMPLE = 2
NUMPY_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(int64)": np.int64}


class Frame(NamedTuple):
    time: float
    anomaly_score: float


def print_record(**fields: Any) -> None:
    print(json.dumps(fields), flush=True)


def read_samples(sample_count: int) -> np.ndarray:
    """Read `sample_count` samples from standard input as float32, or fewer at its end."""
    data = sys.stdin.buffer.read(BYTES_PER_SAMPLE * sample_count)
    return np.frombuffer(data, "<i2", len(data) // BYTES_PER_SAMPLE) / np.float32(32768)


def process_stream(session: onnxruntime.InferenceSession) -> Iterator[Frame]:
    """Yield each frame of the audio on standard input, and print each event once it has ended."""
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    state_inputs = [node for node in session.get_inputs() if node.name.startswith("state.")]
    state = {node.name: np.zeros(node.shape, NUMPY_TYPES[node.type]) for node in state_inputs}
    chunk_samples = metadata["chunk_samples"]
    samples = np.zeros(0, np.float32)
    sample_count = 0
    for step in count():
        new_samples = read_samples(chunk_samples - len(samples))
        samples = np.append(samples, new_samples)
        sample_count += len(new_samples)
        inputs = {
            "samples": np.pad(samples, (0, chunk_samples - len(samples))),
            "length": np.array([sample_count], np.int64),
        }
        _, novelty, events, *next_state = session.run(None, inputs | state)
        state = dict(zip(state, next_state, strict=True))
        samples = samples[metadata["step_samples"] :]

        for onset, offset, label_index, score in events.tolist():
            label = metadata["labels"][int(label_index)]
            print_record(type="event", label=label, onset=onset, offset=offset, score=score)
        for frame_index, anomaly_score in enumerate(novelty.tolist(), step * len(novelty) - metadata["lag_frames"]):
            time = metadata["first_time"] + frame_index * metadata["hop_seconds"]
            window_end = round((time + metadata["first_time"]) * metadata["sample_rate"])
            if window_end > sample_count:
                return
            if frame_index >= 0:
                yield Frame(time, anomaly_score)


def main() -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    period_seconds = float(sys.argv[2]) if len(sys.argv) > 2 else 60.0
    for period_index, frames in groupby(process_stream(session), lambda frame: frame.time // period_seconds):
        mean_score = float(np.mean([frame.anomaly_score for frame in frames]))
        print_record(type="score", onset=period_index * period_seconds, score=mean_score)


if __name__ == "__main__":
    main()
