"""The losses and GPD, compared with equations 3 to 5 of Watanabe et al."""

import math
from itertools import product

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.testing import assert_close

from mdetorch.monitor import GPD, detection_errors, logistic_loss, mde_loss

MARGIN = torch.tensor([[[2.0, 0.3, -0.1, -4.0, 1.5, -0.7]]])
PRESENT = torch.tensor([[[True, False, True, False, True, True]]])


@pytest.mark.parametrize(("margin", "present"), list(product([-2.0, 0.0, 0.4], [True, False])))
def test_mde_loss_matches_equation_3(margin, present):
    alpha = 2.0 if present else -5.0
    loss = mde_loss(torch.tensor(margin), torch.tensor(present), miss_slope=2.0, alarm_slope=5.0)
    assert loss.item() == pytest.approx(1 / (1 + math.exp(alpha * margin)), rel=1e-5)


def test_detection_errors_equal_mde_loss_with_steep_slopes():
    errors = torch.tensor([[[0.0, 1, 1, 0, 0, 1]]])
    assert_close(detection_errors(MARGIN, PRESENT), errors)
    assert_close(mde_loss(MARGIN, PRESENT, 1e3, 1e3), errors)


def test_logistic_loss_equals_cross_entropy():
    expected = binary_cross_entropy_with_logits(MARGIN, PRESENT.float(), reduction="none")
    assert_close(logistic_loss(MARGIN, PRESENT), expected)


def test_frame_without_decision_has_finite_loss_and_zero_gradient():
    margin = torch.full((2,), -math.inf, requires_grad=True)
    loss = mde_loss(margin, torch.tensor([True, False]), 1.0, 1.0)
    assert loss.tolist() == [1, 0]
    assert torch.autograd.grad(loss.sum(), margin)[0].tolist() == [0, 0]


def run_step(optimiser, *parameters):
    optimiser.zero_grad()
    sum(parameter.square().sum() for parameter in parameters).backward()
    optimiser.step()


def test_gpd_steps_match_equation_4():
    first, second, unused = (torch.tensor(3.0, requires_grad=True) for _ in range(3))
    optimiser = GPD([{"params": [first, unused]}, {"params": [second], "scale": 0.25}], lr=0.1, half_life=2)
    expected = [3.0, 3.0]
    for epsilon in (0.1, 0.1 / 1.5, 0.1 / 2, 0.1 / 2.5):
        run_step(optimiser, first, second)
        expected = [value - epsilon * scale * 2 * value for value, scale in zip(expected, [1, 0.25], strict=True)]
        assert [first.item(), second.item(), unused.item()] == pytest.approx([*expected, 3])


def test_gpd_state_dict_restores_step_size():
    value = torch.tensor(1.0, requires_grad=True)
    optimiser, resumed = (GPD([value], lr=0.25, half_life=1) for _ in range(2))
    run_step(optimiser, value)
    resumed.load_state_dict(optimiser.state_dict())
    run_step(resumed, value)
    assert value.item() == pytest.approx((1 - 2 * 0.25) * (1 - 2 * 0.125))


@pytest.mark.parametrize("arguments", [{"lr": 0}, {"half_life": -1}, {"scale": 0}, {"lr": math.nan}])
def test_gpd_rejects_non_positive_hyperparameters(arguments):
    with pytest.raises(ValueError, match="positive"):
        GPD([torch.ones(1, requires_grad=True)], **{"lr": 1, "half_life": 1} | arguments)
