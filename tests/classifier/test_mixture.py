import pytest
import torch

from mdetorch.classifier.config import MixtureConfig
from mdetorch.classifier.mixture import Experts, Mixture, compute_log_posteriors


def create_mixture(groups, shared=True, soft_gate=False):
    torch.manual_seed(0)
    config = MixtureConfig(
        groups=groups, hidden_size=5, shared=shared, direct=False, soft_gate=soft_gate, learn_temperature=True
    )
    return Mixture(class_count=4, system_count=3, config=config)


def test_posteriors_normalize_each_system_over_masked_classes():
    likelihoods = torch.tensor([[[1.0, 6.0], [3.0, 2.0], [4.0, 2.0]]])
    unmasked = compute_log_posteriors(likelihoods.log(), torch.tensor([True, True, True])).exp()
    masked = compute_log_posteriors(likelihoods.log(), torch.tensor([True, True, False])).exp()
    torch.testing.assert_close(unmasked, likelihoods / torch.tensor([8, 10]))
    assert masked[0, :, 0].tolist() == pytest.approx([0.25, 0.75, 0])


@pytest.mark.parametrize("network_count", [1, 4])
def test_experts_match_paper_equations(network_count):
    torch.manual_seed(0)
    experts = Experts(network_count, system_count=3, hidden_size=2, direct=False)
    a = torch.rand(1, 4, 3)
    for parameter in (experts.omega, experts.threshold, experts.v, experts.bias):
        torch.nn.init.normal_(parameter)
    for i in range(4):
        n = i % network_count
        sums = [sum(experts.omega[n, j, m] * a[0, i, j] for j in range(3)) - experts.threshold[n, m] for m in range(2)]
        expected = sum(experts.v[n, m] * sums[m].sigmoid() for m in range(2)) + experts.bias[n]
        torch.testing.assert_close(experts(a.log())[0, i], expected)


def test_only_hard_gate_assigns_all_probability_to_one_group():
    scores = torch.tensor([0.9, 0.0, 0.8, 0.7])[None, :, None].expand(1, 4, 3)
    hard = create_mixture([[0, 1], [2, 3]])(scores)[0].detach()
    soft = create_mixture([[0, 1], [2, 3]], soft_gate=True)(scores)[0].detach()
    assert hard[:2].tolist() == [0, 0]
    assert (hard.argmax(), soft.argmax()) == (2, 0)
    assert soft.min() > 0
    assert [hard.sum(), soft.sum()] == pytest.approx([1, 1])


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize(
    ("groups", "soft_gate"), [([[0, 1, 2, 3]], False), ([[0, 1], [2, 3]], False), ([[0], [1]], True)]
)
def test_training_learns_to_use_informative_system(groups, soft_gate, shared):
    mixture = create_mixture(groups, shared, soft_gate)
    classes = torch.arange(200) % 4
    scores = 6 * torch.randn(200, 4, 3)
    scores[..., 1] = 3 * torch.eye(4)[classes]
    assert (mixture(scores).argmax(1) == classes).float().mean() < 0.7
    optimizer = torch.optim.Adam(mixture.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        mixture.compute_loss(scores, classes).mean().backward()
        optimizer.step()
    assert (mixture(scores).argmax(1) == classes).float().mean() > 0.97


@pytest.mark.parametrize("shared", [True, False])
def test_added_class_copies_template_and_preserves_other_classes(shared):
    mixture = create_mixture([[0, 1], [2, 3]], shared)
    scores = torch.randn(20, 4, 3)
    for parameter in mixture.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    extended = mixture.add_classes([2])
    assert extended.config.groups == [[0, 1], [2, 3, 4]]
    # The new class receives the scores of its template, and the template a negligible score.
    extended_scores = torch.cat([scores, torch.full((20, 1, 3), -50.0)], 1)[:, [0, 1, 4, 3, 2]]
    logits = extended.compute_logits(extended_scores)
    torch.testing.assert_close((logits.gate, logits.experts[..., [0, 1, 4, 3]]), mixture.compute_logits(scores))
