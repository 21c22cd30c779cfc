"""The detectors against the paper's equations, evaluated term by term."""

from itertools import product

import pytest
import torch
from torch.func import functional_call
from torch.testing import assert_close

from mdetorch.features import FilterbankConfig, StreamState
from mdetorch.monitor import DetectorConfig, EncoderConfig, KernelDetector, MlpDetector, PaperConfig
from mdetorch.monitor.network import CustomParts, Network


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def create_random_detector(kernel_count, gamma, state_count=3):
    detector = KernelDetector(2, 4, state_count, kernel_count, before=2, after=3, gamma=gamma)
    with torch.no_grad():
        for parameter in detector.parameters():
            parameter.add_(0.5 * torch.randn_like(parameter))
        detector.unit.copy_(torch.tensor([0.5, 7.0]))
    return detector


@pytest.mark.parametrize("gamma", [0.0, 0.7])
@pytest.mark.parametrize("kernel_count", [1, 3])
def test_local_distances_match_equation_7(kernel_count, gamma):
    detector = create_random_detector(kernel_count, gamma).double()
    features = torch.randn(2, 4, 5).double()
    expected = torch.empty(2, 2, 3, 5).double()
    for crop, label, state, frame in product(*map(range, expected.shape)):
        residuals = [features[crop, :, frame] - kernel for kernel in detector.kernels[label, state]]
        distances = torch.stack([(detector.metrics[label, state] @ residual).norm() ** 2 for residual in residuals])
        distances = distances / detector.unit[label]
        minimum = -gamma * (-distances / gamma).exp().mean().log() if gamma else distances.min()
        expected[crop, label, state, frame] = minimum
    assert_close(detector.local_distances(features), expected)


@pytest.mark.parametrize("kernel_count", [1, 3])
def test_distances_keep_precision_far_from_the_origin(kernel_count):
    detector = create_random_detector(kernel_count, 0.0)
    features = torch.randn(1, 4, 50)
    expected = detector.local_distances(features)
    detector.kernels.data += 300
    assert_close(detector.local_distances(features + 300), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("kernel_count", "gamma"), [(1, 0.0), (1, 0.5), (2, 0.0), (2, 0.5)])
def test_margin_passes_gradcheck_for_features_and_all_parameters(kernel_count, gamma):
    detector = create_random_detector(kernel_count, gamma, state_count=2).double()
    names, values = zip(*detector.named_parameters(), strict=True)
    assert set(names) == {"kernels", "metrics", "thresholds"}

    def compute_margin(features, *parameters):
        return functional_call(detector, dict(zip(names, parameters, strict=True)), features)

    features = torch.randn(2, 4, 6).double().requires_grad_()
    assert torch.autograd.gradcheck(compute_margin, (features, *values), fast_mode=True)


def test_class_is_detected_for_its_state_order_and_not_the_reverse():
    detector = KernelDetector(2, 1, states=3, kernels=1, before=3, after=3, gamma=0)
    detector.kernels.data = torch.tensor([[1.0, 2, 3], [3, 2, 1]]).reshape(2, 3, 1, 1)
    detector.thresholds.data.fill_(0.25)
    margin = detector(torch.tensor([[[9.0, 9, 1, 2, 2, 3, 9, 9]]]))[0]
    assert_close(margin[0, 2:6], torch.full((4,), 0.25))  # the distance is 0, so this is the threshold (eq. 2)
    assert (margin > 0).int().tolist() == [[0, 0, 1, 1, 1, 1, 0, 0], [0] * 8]


@pytest.mark.parametrize(
    "create_detector", [lambda: KernelDetector(2, 4, 2, 1, 2, 4, gamma=50.0), lambda: MlpDetector(2, 4, 16, 2, 4)]
)
def test_margin_depends_on_exactly_its_block(create_detector):
    features = torch.randn(1, 4, 20, requires_grad=True)
    margin = create_detector()(features)
    assert margin.shape == (1, 2, 20)
    margin[0, 0, 10].backward()
    assert features.grad[0].any(0).nonzero().flatten().tolist() == list(range(8, 15))


@pytest.mark.parametrize("gamma", [0.0, 0.4])
@pytest.mark.parametrize("kind", ["kernel", "mlp"])
def test_network_step_matches_forward(kind, gamma):
    config = PaperConfig(
        bands=FilterbankConfig(sample_rate=8000, window=128, hop=64, count=6, scale="mel", top_hz=3700),
        classes=["a", "b", "c"],
        encoder=EncoderConfig(width=8, dilations=[1, 2, 4], output=4, causal=1),
        detector=DetectorConfig(kind=kind, states=3, kernels=2, before=4, after=2, gamma=gamma, hidden=5),
    )
    network = Network(6, 3, config, CustomParts()).eval()
    features = torch.randn(2, 6, 30)
    padded, mask = (torch.nn.functional.pad(x, [0, network.right_context]) for x in (features, torch.ones(2, 1, 30)))
    state = StreamState.create([0, 0])
    chunks = zip(padded.split(4, 2), mask.split(4, 2), strict=True)
    margins = torch.cat([network.step(*chunk, state).margins for chunk in chunks], 2)
    assert_close(margins[..., network.right_context :], network(features), atol=1e-4, rtol=1e-4)
