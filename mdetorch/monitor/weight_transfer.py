"""Copying a monitor's tensors into one that has more classes."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from mdetorch.monitor.detectors import KernelDetector
from mdetorch.novelty.memory_bank import ResizableModule


def copy_tensors(
    target: nn.Module,
    source: nn.Module,
    source_classes: Sequence[str],
    target_classes: Sequence[str],
    excluded: Collection[nn.Module] = (),
) -> None:
    """Load the state dict of `source` into `target`, apart from the `excluded` submodules of `source`.

    An axis whose size differs is a class axis. On it, a class that `source` lacks keeps the values in `target`.
    """
    skipped = {module for root in excluded for module in root.modules()}
    for path, module in source.named_modules():
        if isinstance(module, KernelDetector) and module not in skipped:
            detector = target.get_submodule(path)
            assert isinstance(detector, KernelDetector)
            detector.match_scale(module)

    class_indices = [target_classes.index(label) for label in source_classes]
    state_dict = target.state_dict()
    for key, tensor in source.state_dict().items():
        owner = source.get_submodule(key.rpartition(".")[0])
        if owner in skipped:
            continue
        if tensor.shape != state_dict[key].shape and not isinstance(owner, ResizableModule):
            tensor = _insert_classes(state_dict[key], tensor, class_indices, len(target_classes))
        state_dict[key] = tensor
    target.load_state_dict(state_dict)


def _insert_classes(target: Tensor, source: Tensor, class_indices: list[int], class_count: int) -> Tensor:
    """Return `target` with `source` written at `class_indices`. Auxiliary outputs follow the classes in both."""
    indices = [
        torch.arange(size) if size == source_size else torch.tensor([*class_indices, *range(class_count, size)])
        for size, source_size in zip(target.shape, source.shape, strict=True)
    ]
    return target.index_put(torch.meshgrid(indices, indexing="ij"), source)
