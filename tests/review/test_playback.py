"""Audio for playback in the browser."""

import io

import numpy as np
import pytest
import soundfile

from mdetorch.review.playback import render_playback_audio


@pytest.mark.parametrize(("tone_hz", "expected_hz"), [(45_000, 5_000), (3_000, 3_000)])
def test_automatic_speed_slows_only_ultrasound(write_source, tone_hz, expected_hz):
    samples = np.random.default_rng(0).normal(0, 0.001, 96_000)
    samples[40_000:42_000] += 0.1 * np.sin(2 * np.pi * tone_hz * np.arange(2000) / 192_000)
    audio = render_playback_audio(write_source(samples, 192_000), 0, 0.5, speed=None)
    output, sample_rate = soundfile.read(io.BytesIO(audio.wav))
    assert len(output) / sample_rate == pytest.approx(0.5 / audio.speed)
    peak_hz = np.abs(np.fft.rfft(output)).argmax() * sample_rate / len(output)
    assert peak_hz == pytest.approx(expected_hz, rel=0.11)
