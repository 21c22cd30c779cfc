"""Which implementation runs, and that the selection is safe under export, threads and forks."""

import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from mdetorch.dtw import compute_discriminant, load_kernel, softmin
from mdetorch.dtw.fused import compute_discriminant_fused
from mdetorch.dtw.recursion import compute_discriminant_torch

NUMBA_IMPORT_SCRIPT = """
import sys, torch
from mdetorch.dtw import compute_discriminant
for _ in range(100):
    compute_discriminant(torch.rand(4, 3, 625), 16, 16, 1.0)
print("numba" in sys.modules)
compute_discriminant(torch.rand(4, 3, 12_000), 16, 16, 1.0)
print("numba" in sys.modules)
"""

THREADS_SCRIPT = """
import numba, torch
from concurrent.futures import ThreadPoolExecutor
from torch.utils.data import DataLoader
from mdetorch.dtw import compute_discriminant

def compute_value_and_gradient(distances):
    distances = distances.clone().requires_grad_()
    value = compute_discriminant(distances, 16, 16, 1.0)
    return torch.cat([value.detach()[:, None], *torch.autograd.grad(value, distances, value.detach())], 1)

def assert_bitwise_equal(results):
    assert all(torch.equal(actual, expected) for actual, expected in zip(results, serial_results, strict=True))

batches = list(torch.rand(6, 4, 3, 1500))
torch.set_num_threads(1)
serial_results = [compute_value_and_gradient(batch) for batch in batches]
torch.set_num_threads(2)
assert_bitwise_equal(map(compute_value_and_gradient, batches))
assert numba.threading_layer()  # raises unless the pool has run
assert (torch.get_num_threads(), numba.get_num_threads()) == (2, 3)
with ThreadPoolExecutor(3) as executor:
    assert_bitwise_equal(executor.map(compute_value_and_gradient, batches))
loader = DataLoader(batches, None, num_workers=1, collate_fn=compute_value_and_gradient, multiprocessing_context="fork")
assert_bitwise_equal(loader)
"""


class Discriminant(torch.nn.Module):
    def __init__(self, gamma):
        super().__init__()
        self.gamma = gamma

    def forward(self, distances):
        return compute_discriminant(softmin(distances, 0, self.gamma), 3, 2, self.gamma)


@pytest.fixture(autouse=True)
def seed_and_load_kernel():
    torch.manual_seed(0)
    load_kernel()


def test_only_large_input_imports_numba():
    output = subprocess.check_output([sys.executable, "-c", NUMBA_IMPORT_SCRIPT], text=True)
    assert output.split() == ["False", "True"]


def test_kernel_accepts_non_contiguous_float32():
    distances = torch.rand(50, 3, 4).permute(2, 1, 0)
    expected = compute_discriminant_fused(distances.contiguous(), 4, 4, 1.0)
    assert torch.equal(compute_discriminant(distances, 4, 4, 1.0), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_dtypes_are_preserved(dtype):
    distances = (100 * torch.rand(3, 50)).to(dtype)
    expected = compute_discriminant_torch(distances.double(), 4, 4, 0.01).to(dtype)
    assert_close(compute_discriminant(distances, 4, 4, 0.01), expected)


def test_other_devices_and_empty_inputs_are_supported():
    assert compute_discriminant(torch.rand(2, 3, 9, device="meta"), 4, 4, 1.0).device.type == "meta"
    assert compute_discriminant(torch.rand(2, 3, 0), 4, 4, 1.0).shape == (2, 0)
    assert compute_discriminant(torch.rand(0, 3, 9), 4, 4, 1.0).shape == (0, 9)


@pytest.mark.torchscript
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("gamma", [0.0, 0.5])
def test_traced_module_accepts_any_frame_count(gamma, tmp_path):
    module = Discriminant(gamma)
    torch.jit.save(torch.jit.trace(module, torch.rand(2, 4, 3, 40)), tmp_path / "traced.pt")
    traced = torch.jit.load(tmp_path / "traced.pt")
    for frame_count in (1, 40, 100):
        distances = torch.rand(2, 4, 3, frame_count)
        assert_close(traced(distances), module(distances))


@pytest.mark.parametrize("gamma", [0.0, 0.5])
def test_onnx_graph_accepts_any_frame_count(gamma):
    module = Discriminant(gamma).eval()
    dynamic_shapes = [{3: torch.export.Dim.DYNAMIC}]
    exported = torch.onnx.export(module, (torch.rand(2, 4, 3, 40),), dynamic_shapes=dynamic_shapes, verbose=False)
    for frame_count in (1, 4, 100):
        distances = 500 * torch.rand(2, 4, 3, frame_count)
        assert_close(exported(distances)[0], module(distances))


@pytest.mark.skipif(sys.platform != "linux", reason="data loaders fork only on Linux")
@pytest.mark.parametrize("threading_layer", ["default", "workqueue"])
def test_threads_and_forks_preserve_results_and_thread_counts(threading_layer):
    environment = os.environ | {"NUMBA_NUM_THREADS": "3", "NUMBA_THREADING_LAYER": threading_layer}
    subprocess.run([sys.executable, "-c", THREADS_SCRIPT], env=environment, check=True, timeout=200)
