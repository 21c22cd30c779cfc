"""The notebooks, executed from top to bottom with reduced data and training."""

from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

NOTEBOOK_PATHS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
REDUCED_PARAMETERS = 'OVERRIDES = ["trainer.max_steps=20"]\nRECORDING_SECONDS = 10\nSTEP_COUNT = 10\nHOME_COUNT = 2'


def create_parameter(path):
    """Return the pytest parameter for the notebook at `path`, marked if that notebook needs TorchScript."""
    marks = [pytest.mark.torchscript] if "torch.jit" in path.read_text(encoding="utf-8") else []
    return pytest.param(path, marks=marks, id=path.stem)


@pytest.fixture(scope="module")
def kernel_manager():
    """One kernel for all notebooks, so that torch is imported only once."""
    manager = AsyncKernelManager(kernel_name="python3")
    yield manager
    if manager.has_kernel:
        run_sync(manager.shutdown_kernel)()


@pytest.mark.parametrize("path", [create_parameter(path) for path in NOTEBOOK_PATHS])
def test_notebook_is_stored_without_outputs_and_renders_plots(path, kernel_manager):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    (parameter_cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    parameter_cell.source = f"%reset -f\n{parameter_cell.source}\n{REDUCED_PARAMETERS}"

    client = NotebookClient(notebook, kernel_manager, timeout=600)
    try:
        client.execute()
    finally:
        if client.kc:
            client.kc.stop_channels()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    mime_types = [mime_type for output in outputs for mime_type in output.get("data", [])]
    assert sum(mime_type.startswith("image/") for mime_type in mime_types) >= 3
