"""The detector, the loss, GPD and the LightningModule in a custom training loop, with a custom encoder."""

import pytest
import torch
from lightning.pytorch import Trainer
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from mdetorch.monitor import GPD, KernelDetector, detection_errors, mde_loss
from mdetorch.training.monitor.config import LossConfig, OptimiserConfig
from mdetorch.training.monitor.module import MdeModule

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv1d(5, 3, 1), KernelDetector(2, 3, states=2, kernels=1, before=1, after=1, gamma=0.1))


def generate_examples(count):
    """Return features and labels of two alternating classes, which differ in one of five features."""
    is_first_class = (torch.rand(count, 1, 4) < 0.5).repeat_interleave(10, 2)
    features = 0.3 * torch.randn(count, 5, 40)
    features[:, :1] += torch.where(is_first_class, 1, -1)
    return features, torch.cat([is_first_class, ~is_first_class], 1)


def compute_error_rate(network):
    features, present = generate_examples(50)
    return detection_errors(network(features), present).mean()


def fit_module(module, loader, epochs):
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    Trainer(accelerator="cpu", max_epochs=epochs, enable_model_summary=False, **options).fit(module, loader)


def test_plain_torch_loop_reduces_error(network):
    assert compute_error_rate(network) > 0.25
    optimiser = GPD(network.parameters(), lr=0.5, half_life=50)
    for _ in range(100):
        features, present = generate_examples(8)
        optimiser.zero_grad()
        mde_loss(network(features), present, miss_slope=2, alarm_slope=2).mean().backward()
        optimiser.step()
    assert compute_error_rate(network) < 0.04


@pytest.mark.parametrize(("name", "rate"), [("gpd", 0.3), ("adam", 0.03)])
def test_lightning_trainer_reduces_error(network, name, rate):
    loss = LossConfig(miss_slope=2, alarm_slope=2, miss_weight=1, alarm_weight=1)
    module = MdeModule(network, loss, OptimiserConfig(name=name, rate=rate, scales={}))
    fit_module(module, DataLoader(TensorDataset(*generate_examples(200)), batch_size=8), epochs=4)
    assert compute_error_rate(network) < 0.04


def test_single_frame_step_matches_equation_4_with_error_costs(network):
    features, present = generate_examples(1)
    weight = torch.zeros(1, 1, 40)
    weight[..., 7] = 1
    margin = network(features)[0, :, 7]
    is_present = present[0, :, 7]
    loss = 3 / (1 + (2 * margin[is_present]).exp()) + 0.5 / (1 + (-4 * margin[~is_present]).exp())
    gradients = torch.autograd.grad(2 * loss, list(network.parameters()))  # the module doubles the loss
    scales = {"1.kernels": 10}
    expected = [
        parameter.detach() - 0.1 * scales.get(name, 1) * gradient
        for (name, parameter), gradient in zip(network.named_parameters(), gradients, strict=True)
    ]
    loss_config = LossConfig(miss_slope=2, alarm_slope=4, miss_weight=3, alarm_weight=0.5)
    module = MdeModule(network, loss_config, OptimiserConfig(name="gpd", rate=0.1, scales={"kernels": 10}))
    fit_module(module, DataLoader(TensorDataset(features, present, weight)), epochs=1)
    assert_close(list(network.parameters()), expected)
