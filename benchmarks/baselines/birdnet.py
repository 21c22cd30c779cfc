"""The usual survey baseline in bioacoustics: a logistic regression on BirdNET 2.4 embeddings of 3 s segments.

It needs the package ai-edge-litert and BirdNET's TFLite model, which is licensed CC BY-NC-SA 4.0.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soxr
from sklearn.linear_model import LogisticRegression

from benchmarks import BenchmarkError
from benchmarks.baselines import Detector
from benchmarks.recordings import Recording, list_classes, read_mono
from benchmarks.scoring import AMBIGUOUS, SEGMENT_SECONDS, SystemOutput, get_segment_starts, label_segments

SAMPLE_RATE = 48000
SEGMENT_SAMPLES = round(SEGMENT_SECONDS * SAMPLE_RATE)
TRAINING_STRIDE_SECONDS = SEGMENT_SECONDS / 2


class BirdNet:
    """The embedding model in the TFLite file `model_path`."""

    def __init__(self, model_path: Path) -> None:
        try:
            from ai_edge_litert.interpreter import Interpreter
        except ModuleNotFoundError:
            raise BenchmarkError("--birdnet needs the package ai-edge-litert. Install it with pip.") from None

        self.interpreter = Interpreter(str(model_path), num_threads=1, experimental_preserve_all_tensors=True)
        self.interpreter.allocate_tensors()
        self.input_index = self.interpreter.get_input_details()[0]["index"]
        self.embedding_index = self.interpreter.get_output_details()[0]["index"] - 1

    def embed_segments(self, recording: Recording, stride: float = SEGMENT_SECONDS) -> np.ndarray:
        """Return the embeddings [segment, dimension] of segments that start every `stride` seconds."""
        samples, sample_rate = read_mono(recording.path)
        samples = np.pad(soxr.resample(samples, sample_rate, SAMPLE_RATE), (0, SEGMENT_SAMPLES))
        embeddings = []
        for start in np.round(get_segment_starts(recording.duration, stride) * SAMPLE_RATE).astype(int):
            self.interpreter.set_tensor(self.input_index, samples[None, start : start + SEGMENT_SAMPLES])
            self.interpreter.invoke()
            embeddings.append(self.interpreter.get_tensor(self.embedding_index)[0])
        return np.stack(embeddings)


def fit_detector(model_path: Path, recordings: Sequence[Recording]) -> Detector:
    """Fit a linear head for each class of `recordings`."""
    model = BirdNet(model_path)
    features = np.concatenate([model.embed_segments(recording, TRAINING_STRIDE_SECONDS) for recording in recordings])
    heads = {}
    for label in list_classes(recordings):
        targets = label_segments(recordings, label, TRAINING_STRIDE_SECONDS)
        mask = targets != AMBIGUOUS
        heads[label] = LogisticRegression(class_weight="balanced", max_iter=1000).fit(features[mask], targets[mask])

    def compute_margins(recording: Recording) -> SystemOutput:
        embeddings = model.embed_segments(recording)
        return SystemOutput(
            segment_margins={label: head.decision_function(embeddings) for label, head in heads.items()}
        )

    return compute_margins
