"""Spectrogram images, both from the overview and from the samples."""

import io
import time

import numpy as np
import pytest
from PIL import Image

from mdetorch.review.spectrogram import SpectrogramRenderer


@pytest.mark.parametrize(("start", "stop"), [(0, 600), (449, 453)])
def test_short_tone_appears_at_its_time_and_frequency(write_source, start, stop):
    samples = np.random.default_rng(0).normal(0, 0.001, 600 * 8000)
    samples[450 * 8000 :][:400] += 0.3 * np.sin(2 * np.pi * 1000 * np.arange(400) / 8000)
    source = write_source(samples, 8000)
    renderer = SpectrogramRenderer()
    while True:
        image = renderer.render_image(source, start, stop, max_hz=2000, width=400)
        if image.is_complete:
            break
        time.sleep(0.02)
    pixels = np.array(Image.open(io.BytesIO(image.png)))
    height, width = pixels.shape
    rows, columns = np.nonzero(pixels == 255)
    assert np.median(rows) / height == pytest.approx(0.5, abs=0.03)
    assert np.median(columns) / width == pytest.approx((450 - start) / (stop - start), abs=0.015)
