"""`mdetorch classify`: print the predicted label of each clip."""

from argparse import Namespace
from collections import deque
from collections.abc import Iterator

from torch import Tensor

from mdetorch.cli.console import report_failures, track_files, write_output
from mdetorch.cli.models import load_classifier
from mdetorch.errors import UserError
from mdetorch.inference.clips import load_spectrogram
from mdetorch.io.audio import find_audio
from mdetorch.io.spreadsheet import escape_formula, format_csv_line


def run_command(arguments: Namespace) -> int:
    """Classify the clips in batches, then report those that failed."""
    classifier = load_classifier(arguments.model, arguments.device)
    clips = find_audio(arguments.audio)
    failures: list[str] = []
    pending_names: deque[str] = deque()  # clips that are loaded, and whose predictions are not printed yet

    def load_spectrograms() -> Iterator[Tensor]:
        for clip in track_files(clips):
            try:
                spectrogram = load_spectrogram(classifier.front_end, clip.path, channel=arguments.channel)
            except UserError as error:
                failures.append(str(error))
            else:
                pending_names.append(clip.name)
                yield spectrogram

    predictions = classifier.classify_spectrograms(load_spectrograms(), arguments.irregular)
    write_output(format_csv_line(["file", "label", "score"]))
    for prediction in predictions:
        cells = [escape_formula(pending_names.popleft()), escape_formula(prediction.label), f"{prediction.score:.4f}"]
        write_output(format_csv_line(cells))
    return report_failures(failures, len(clips))
