"""Comparing an exported model with its source."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from mdetorch.errors import UserError
from mdetorch.features import LogFilterbank

# Rounding errors are far below these tolerances, and those of a mistranslated operation far above.
ABSOLUTE_TOLERANCE = 1e-2
RELATIVE_TOLERANCE = 1e-3


def build_probes(filterbank: LogFilterbank) -> dict[str, Tensor]:
    """Return waveforms that expose exporters' errors, by a description for messages."""
    window = filterbank.window
    hop = filterbank.hop
    noise = torch.randn(window + 1200 * hop, generator=torch.Generator().manual_seed(0))
    indices = torch.arange(len(noise))
    phase = indices // (30 * hop) % 4
    signal = 0.003 * noise + 0.1 * noise * (phase == 1) + 0.2 * (0.5 * indices).sin() * (phase == 3)
    short_length = window + 130 * hop + 1
    return {
        "tones and bursts in noise": signal,
        "silence": torch.zeros(short_length),
        "loud input": (30 * signal[:short_length]).clamp(-1, 1),
        "input far above full scale": 32768 * signal[:short_length],
        **{f"{count} samples": signal[:count] for count in (0, 8, window, window + hop, window + 5 * hop)},
    }


def verify_scores(
    exported: Callable[[Tensor], Tensor], model: Callable[[Tensor], Tensor], filterbank: LogFilterbank
) -> None:
    """Raise a `UserError` unless both functions give the same scores for every probe."""
    for name, waveform in build_probes(filterbank).items():
        verify_close(exported(waveform), model(waveform), f"scores for {name}")


def verify_events(exported: Tensor, expected: Tensor, description: str) -> None:
    """Compare event rows [n, 4] (onset, offset, label index, score) as whole rows, in any order."""
    verify_close(_sort_events(exported), _sort_events(expected), description)


def verify_close(exported: Tensor, expected: Tensor, description: str) -> None:
    """Raise a `UserError` unless `exported` is finite and matches `expected`."""
    if exported.shape != expected.shape:
        problem = f"have the shape {list(exported.shape)}, but the model's have {list(expected.shape)}"
    elif not exported.isfinite().all():
        problem = "are not finite"
    elif not torch.allclose(exported, expected, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE):
        problem = f"differ from the model's by up to {float((exported - expected).abs().max()):.3g}"
    else:
        return
    raise UserError(f"The export's {description} {problem}. Nothing was written.")


@contextmanager
def wrap_export_errors(exporter: str) -> Iterator[None]:
    """Convert any error of `exporter` into a `UserError`. The usual cause is a custom encoder or detector."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"{exporter} cannot export this model, so nothing was written. Change the module that the error names, or "
            f"use another format.\n{str(error).strip()}"
        ) from error


def _sort_events(rows: Tensor) -> Tensor:
    """Sort by label and then onset, an order that rounding cannot change."""
    onsets, _, labels, _ = rows.unbind(1)
    order = onsets.argsort(stable=True)
    return rows[order[labels[order].argsort(stable=True)]]
