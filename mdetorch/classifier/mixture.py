"""The mixture of experts (Betkowska et al., section 2). System `scores` are [clip, class, system] throughout."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from mdetorch.classifier.config import MixtureConfig

MASKED_LOGIT = -1e30
MIN_LOG_POSTERIOR = -15.0  # bounds the direct term of an expert


class MixtureLogits(NamedTuple):
    """The logits of the gate and of each group's experts."""

    gate: Tensor  # [clip, group]
    experts: Tensor  # [clip, group, class]


def compute_log_posteriors(scores: Tensor, class_mask: Tensor) -> Tensor:
    """Compute log a_ij = log(p_ij / Σ_k p_kj) over the classes in `class_mask` [class], from `scores` log p_ij."""
    return scores.masked_fill(~class_mask[:, None], MASKED_LOGIT).log_softmax(1)


class Experts(nn.Module):
    """Networks from one class's N posteriors, through M sigmoid units q_im, to the logit of its likelihood L_i.

    There is one network per class, or a single shared one. `omega` and `v` are the paper's symbols. The initial
    weights give an increasing function of the mean posterior, which is already a reasonable combination of systems.
    """

    def __init__(self, network_count: int, system_count: int, hidden_size: int, direct: bool) -> None:
        super().__init__()
        input_weights = (4 + torch.randn(system_count, hidden_size)) / system_count
        output_weight = (2 if direct else 12) / hidden_size
        direct_weight = 1.5 / system_count if direct else 0.0
        self.omega = nn.Parameter(input_weights.repeat(network_count, 1, 1))
        self.threshold = nn.Parameter(torch.linspace(1, 3, hidden_size).repeat(network_count, 1))
        self.v = nn.Parameter(torch.full((network_count, hidden_size), output_weight))
        self.bias = nn.Parameter(torch.full((network_count,), 1.0 if direct else -5.0))
        self.direct = nn.Parameter(torch.full((network_count, system_count), direct_weight), requires_grad=direct)

    def forward(self, log_posteriors: Tensor) -> Tensor:
        """Map `log_posteriors` [clip, class, system] to logits [clip, class]."""
        hidden = ((log_posteriors.exp().transpose(0, 1) @ self.omega).transpose(0, 1) - self.threshold).sigmoid()
        network_output = (hidden * self.v).sum(2)
        direct_output = (log_posteriors.clamp_min(MIN_LOG_POSTERIOR) * self.direct).sum(2)
        return network_output + direct_output + self.bias


class Gate(nn.Module):
    """A linear map from all K × N posteriors to one logit per group, initialised to sum each group's posteriors."""

    def __init__(self, group_mask: Tensor, system_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(4 / system_count * group_mask.T[:, None].float().repeat(1, system_count, 1))
        self.bias = nn.Parameter(torch.zeros(len(group_mask)))

    def forward(self, posteriors: Tensor) -> Tensor:
        """Map `posteriors` [clip, class, system] to logits [clip, group]."""
        return posteriors.flatten(1) @ self.weight.flatten(0, 1) + self.bias


class Mixture(nn.Module):
    """Combines system scores into class probabilities. A hard gate gives all probability to the group it selects."""

    group_mask: Tensor  # [group, class]: the classes that each group's experts score

    def __init__(self, class_count: int, system_count: int, config: MixtureConfig) -> None:
        super().__init__()
        self.config = config
        group_mask = torch.tensor([[index in group for index in range(class_count)] for group in config.groups])
        self.register_buffer("group_mask", group_mask | config.soft_gate, persistent=False)
        self.log_temperature = nn.Parameter(torch.zeros(system_count), requires_grad=config.learn_temperature)
        network_count = 1 if config.shared else class_count
        self.experts = nn.ModuleList(
            Experts(network_count, system_count, config.hidden_size, config.direct) for _ in config.groups
        )
        self.gate = Gate(group_mask, system_count)

    def forward(self, scores: Tensor) -> Tensor:
        """Compute probabilities [clip, class]."""
        logits = self.compute_logits(scores)
        if self.config.soft_gate:
            group_weights = logits.gate.softmax(1)
        else:
            group_weights = functional.one_hot(logits.gate.argmax(1), len(self.config.groups))
        return (group_weights[:, :, None] * self.compute_log_probabilities(logits.experts).exp()).sum(1)

    def compute_logits(self, scores: Tensor) -> MixtureLogits:
        """Run the gate and every group's experts on the temperature-scaled `scores`."""
        scores = scores / self.log_temperature.exp()
        expert_logits = [
            experts(compute_log_posteriors(scores, self.group_mask[group]))
            for group, experts in enumerate(self.experts)
        ]
        return MixtureLogits(gate=self.gate(scores.softmax(1)), experts=torch.stack(expert_logits, 1))

    def compute_log_probabilities(self, expert_logits: Tensor) -> Tensor:
        """Compute log(L_i / Σ_k L_k) within each group, from `expert_logits` [clip, group, class]."""
        return functional.logsigmoid(expert_logits).masked_fill(~self.group_mask, MASKED_LOGIT).log_softmax(2)

    def compute_loss(self, scores: Tensor, classes: Tensor) -> Tensor:
        """Compute the loss [clip] for the true `classes` [clip].

        A hard gate is trained to select the clip's group, and that group's L_i toward 1 for the true class and 0 for
        the others. A soft gate and its experts are trained jointly on the likelihood of their mixture (Jacobs et al.).
        """
        logits = self.compute_logits(scores)
        clip_indices = torch.arange(len(classes), device=classes.device)
        if self.config.soft_gate:
            log_gate = logits.gate.log_softmax(1)
            return -(log_gate + self.compute_log_probabilities(logits.experts)[clip_indices, :, classes]).logsumexp(1)
        groups = self.group_mask.int().argmax(0)[classes]
        targets = functional.one_hot(classes, scores.shape[1]).float()
        class_losses = functional.binary_cross_entropy_with_logits(
            logits.experts[clip_indices, groups], targets, reduction="none"
        )
        expert_loss = (class_losses * self.group_mask[groups]).sum(1)
        return expert_loss + functional.cross_entropy(logits.gate, groups, reduction="none")

    def add_classes(self, template_classes: list[int]) -> Mixture:
        """Return a copy with one more class for each index in `template_classes`.

        Each new class takes the group, the expert weights and the gate weights of its template.
        """
        source_classes = [*range(self.group_mask.shape[1]), *template_classes]
        groups = [
            [index for index, source in enumerate(source_classes) if source in group] for group in self.config.groups
        ]
        extended = Mixture(len(source_classes), len(self.log_temperature), self.config.replace(groups=groups))
        state = self.state_dict()
        per_class_keys = ["gate.weight"]
        if not self.config.shared:
            per_class_keys += self.experts.state_dict(prefix="experts.")
        for key in per_class_keys:
            state[key] = state[key][source_classes]
        extended.load_state_dict(state)
        return extended
