"""`mdetorch export`: write a model as TorchScript, a `torch.export` program or ONNX."""

from argparse import Namespace

from mdetorch.cli.console import print_message
from mdetorch.cli.models import is_monitor, load_model
from mdetorch.errors import UserError
from mdetorch.io.model_file import resolve_model_path


def run_command(arguments: Namespace) -> int:
    """Export MODEL in the format that the suffix of FILE selects."""
    model = load_model(arguments)
    output_path = arguments.file
    if output_path.exists() and output_path.samefile(resolve_model_path(arguments.model)):
        raise UserError(f"{output_path} is the model itself, and an export cannot replace it. Choose a new FILE.")
    if arguments.streaming and not is_monitor(model):
        raise UserError(f"{arguments.model} is a classifier, which has no --streaming export. Omit --streaming.")
    if output_path.suffix.lower() in (".pt2", ".onnx"):
        print_message("Tracing and checking the graph, which can take a minute.")
    if arguments.streaming:
        model.export(output_path, streaming=True)
    else:
        model.export(output_path)
    print_message(f"Wrote {output_path}")
    return 0
