"""Event reasons for arbitrary input, and the estimated rate of periodic impacts."""

import numpy as np
import pytest

from mdetorch.explanation.explainer import Explainer
from mdetorch.explanation.reference import NormalReference
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config

pytestmark = pytest.mark.filterwarnings("error")


def create_explainer(sample_rate, normal_excerpts):
    reference = NormalReference(infer_filterbank_config(FeaturesConfig(), sample_rate, 1))
    reference.add_excerpts(normal_excerpts, max_profiles=len(normal_excerpts))
    return Explainer(reference)


@pytest.mark.parametrize("sample_rate", [50, 300, 8000, 96_000])
@pytest.mark.parametrize("seed", range(12))
def test_reason_is_nonempty_and_finite_for_any_signal(sample_rate, seed):
    rng = np.random.default_rng(seed)
    time = np.arange(5 * sample_rate) / sample_rate
    noise = rng.normal(size=(3, 2, len(time))).astype("f") * rng.choice([0, 1e-6, 0.01]).astype("f")
    tone = np.sin(0.7 * sample_rate * time)
    clicks = np.diff(time * 7 // 1, prepend=0)
    uniform_noise = rng.uniform(-1, 1, len(time))
    step = time > 2
    for signal in (tone, clicks, uniform_noise, step):
        for duration in (0.001, 0.3, 1.0, 2.0):
            explainer = create_explainer(sample_rate, noise[:2, :, : 2 * sample_rate])
            onset = rng.choice([0, 2.5])
            gain = rng.choice([1e-7, 0.1, 9e11])
            explainer.append_samples((noise[2] + gain * signal * (time >= onset)).astype("f"))
            reason = explainer.explain_interval(onset, onset + duration).reason
            assert reason
            assert "nan" not in reason
            assert "inf" not in reason


@pytest.mark.parametrize("impacts_per_second", [2, 5, 23, 87, 160, 240])
def test_reason_gives_rate_of_periodic_impacts(impacts_per_second):
    noise = 0.01 * np.random.default_rng(0).normal(size=(3, 1, 32_000)).astype("f")
    impulse_response = np.sin(np.arange(40)) * np.exp(-np.arange(40) / 8)
    impulses = np.diff(np.arange(32_000) * impacts_per_second // 16_000, prepend=-1)
    impacts = np.convolve(impulses, impulse_response)[:32_000]
    explainer = create_explainer(16_000, noise[:2])
    explainer.append_samples((noise[2] + 0.01 * impacts / impacts.std()).astype("f"))
    reason = explainer.explain_interval(0, 2).reason
    assert reason.startswith("impacts")
    assert f", {impacts_per_second} a second" in reason
