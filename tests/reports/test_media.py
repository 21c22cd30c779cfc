"""Embedded audio players."""

import io

import numpy as np
import pytest
import soundfile

from mdetorch.reports.media import render_clip, render_player

pytestmark = pytest.mark.filterwarnings("error")


def decode_audio(html):
    return soundfile.read(io.BytesIO(html.decode_data_urls("audio")[0]))


def find_peak_frequency(samples, sample_rate):
    return np.abs(np.fft.rfft(samples)).argmax() * sample_rate / len(samples)


def test_clip_plays_normalized_segment_of_quiet_antiphase_channels(parse_html, tmp_path):
    time = np.arange(5 * 44_100) / 44_100
    tone = 0.002 * np.sin(2 * np.pi * np.where(abs(time - 3.5) < 1, 1000, 300) * time)
    soundfile.write(tmp_path / "a.wav", np.stack([tone, -tone], 1), 44_100)
    samples, sample_rate = decode_audio(parse_html(render_clip(tmp_path / "a.wav", 3, 4, 22_050)))
    assert find_peak_frequency(samples, sample_rate) == pytest.approx(1000, abs=2)
    assert 0.3 < np.abs(samples).max() < 1


@pytest.mark.parametrize(
    ("sample_rate", "frequency", "slowdown"),
    [(250_000, 45_000, 10), (96_000, 30_000, 4), (48_000, 20_000, 2), (96_000, 2000, 1)],
)
def test_ultrasound_is_slowed_to_audible_frequencies(parse_html, sample_rate, frequency, slowdown):
    samples = np.zeros((1, 4 * sample_rate), np.float32)
    samples[0, -sample_rate // 2 :] = np.sin(2 * np.pi * frequency * np.arange(sample_rate // 2) / sample_rate)
    html = parse_html(render_player(samples, sample_rate))
    output, output_rate = decode_audio(html)
    assert find_peak_frequency(output, output_rate) == pytest.approx(frequency / slowdown, rel=0.01)
    assert len(output) <= 8.1 * output_rate
    assert (f"slowed {slowdown} times" in "".join(html.texts)) == (slowdown > 1)
