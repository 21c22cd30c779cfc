"""Generate docs/api.md from the signatures and docstrings of the public Python API."""

import annotationlib
import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

OUTPUT_PATH = Path(__file__).parents[1] / "docs" / "api.md"
HEADER = "# API reference\n\n`scripts/build_api_reference.py` generates this page from the docstrings."
PUBLIC_API = {
    "mdetorch": ["train", "finetune", "load", "Event", "UserError"],
    "mdetorch.monitor": [
        "Monitor",
        "Stream",
        "KernelDetector",
        "MlpDetector",
        "mde_loss",
        "logistic_loss",
        "detection_errors",
        "GPD",
    ],
    "mdetorch.monitor.stream": ["hear_together", "InferenceResult"],
    "mdetorch.classifier": ["Classifier"],
    "mdetorch.batch": ["Batch"],
    "mdetorch.io.clock_time": ["Clock"],
    "mdetorch.training.monitor.module": ["MdeModule"],
    "mdetorch.training.monitor.config": ["LossConfig", "OptimiserConfig"],
}


def format_signature(name: str, target: Any) -> str:
    """Return `name` with the parameters and defaults of `target`."""
    if isinstance(target, property) or (inspect.isclass(target) and issubclass(target, Exception)):
        return name
    signature = inspect.signature(target, annotation_format=annotationlib.Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return name + str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def format_docstring(target: Any) -> str:
    """Return the docstring as Markdown, with each entry of an `Args` or `Attributes` section as a list item."""
    text = inspect.cleandoc(target.__doc__)
    text = re.sub(r"^(Args|Attributes):$", r"\1:\n", text, flags=re.MULTILINE)
    return re.sub(r"^ {4}([\w, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def iterate_sections(name: str, target: Any) -> Iterator[str]:
    """Yield the paragraphs for `target`, and for each documented public member that a class defines itself."""
    yield f"### `{format_signature(name, target)}`"
    yield format_docstring(target)
    for member_name, member in vars(target).items() if inspect.isclass(target) else ():
        member = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        is_documented = (inspect.isfunction(member) or isinstance(member, property)) and member.__doc__
        if is_documented and not member_name.startswith("_"):
            yield f"#### `{format_signature(f'{name}.{member_name}', member)}`"
            yield format_docstring(member)


def build_reference() -> str:
    paragraphs = [HEADER]
    for module_name, names in PUBLIC_API.items():
        module = importlib.import_module(module_name)
        paragraphs.append(f"## `{module_name}`")
        for name in names:
            paragraphs += iterate_sections(name, getattr(module, name))
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), encoding="utf-8")
