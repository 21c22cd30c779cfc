"""Triangular filter banks over short-time power spectra."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features.config import FilterbankConfig


class BandLayout(NamedTuple):
    """Each band's centre frequency and equivalent width, in hertz."""

    centres: Tensor
    widths: Tensor


class LogFilterbank(nn.Module):
    """Log power in triangular bands. Frame `k` covers `window` samples from `k * hop`, without padding."""

    taper: Tensor
    filters: Tensor

    def __init__(self, config: FilterbankConfig) -> None:
        super().__init__()
        self.config = config
        self.sample_rate = config.sample_rate
        self.window = config.window
        self.hop = config.hop
        self.count = config.count
        self.fft_size = config.fine_window or config.window
        self.bass = BassFilterbank(config) if config.bass_count else None
        taper = torch.hamming_window(self.fft_size)
        self.register_buffer("taper", taper / taper.norm())
        upper_bands = config.replace(
            window=self.fft_size,
            count=config.count - config.bass_count,
            low_hz=max(config.low_hz, config.bass_hz * 0.75),
        )
        self.register_buffer("filters", build_filters(upper_bands))

    def forward(self, waveform: Tensor) -> Tensor:
        """Map [samples] or [channels, ..., samples] to log power [..., bands, frames]."""
        return self.compute_power(waveform).clamp_min(self.config.min_power).log()

    def compute_power(self, waveform: Tensor) -> Tensor:
        """Return the power [..., bands, frames], averaged over channels so that opposite phases do not cancel."""
        if waveform.dim() == 1:
            waveform = waveform[None]
        if waveform.shape[-1] < self.window:
            return waveform.new_zeros(self.count, 0)
        frames = waveform.unfold(-1, self.window, self.hop)
        frames = frames.narrow(-1, (self.window - self.fft_size) // 2, self.fft_size)
        spectrum = self._compute_spectrum(frames * self.taper)
        power = (spectrum * spectrum).flatten(-2) @ self.filters.t()
        power = (power[0] if power.shape[0] == 1 else power.mean(0)).mT.contiguous()
        if self.bass is None:
            return power
        return torch.cat([self.bass(waveform), power], -2)

    def get_band_layout(self) -> BandLayout:
        weights = self.filters[:, ::2]
        bin_hz = self.sample_rate / self.fft_size
        layout = bin_hz * torch.stack([weights @ torch.arange(weights.shape[1]).to(weights), 1 / weights.amax(1)])
        if self.bass is not None:
            layout = torch.cat([torch.stack(self.bass.get_band_layout()), layout], 1)
        return BandLayout(*layout)

    def count_frames(self, sample_count: int) -> int:
        """Return the number of complete frames in `sample_count` samples."""
        return max(0, (sample_count - self.window) // self.hop + 1)

    def count_samples(self, frame_count: int) -> int:
        """Return the number of samples that `frame_count` frames cover."""
        return (frame_count - 1) * self.hop + self.window

    def _compute_spectrum(self, frames: Tensor) -> Tensor:
        if torch.compiler.is_exporting() and self.fft_size.bit_count() > 1:
            # In float32, the DFT of onnxruntime is accurate only at powers of two.
            return torch.view_as_real(torch.fft.rfft(frames.double())).float()
        return torch.view_as_real(torch.fft.rfft(frames))


class BassFilterbank(nn.Module):
    """Power in the lowest bands, computed from a decimated copy of the waveform."""

    lowpass: Tensor

    def __init__(self, config: FilterbankConfig) -> None:
        super().__init__()
        self.stride = config.bass_stride
        window = config.window // self.stride - config.bass_taps + 1
        self.frequency_scale = config.sample_rate / self.stride / window / config.bass_bin_hz
        self.filterbank = LogFilterbank(
            FilterbankConfig(
                sample_rate=round(window * config.bass_bin_hz),
                window=window,
                hop=config.hop // self.stride,
                count=config.bass_count,
                scale="mel",
                top_hz=config.bass_hz / self.frequency_scale,
                low_hz=config.low_hz / self.frequency_scale,
            )
        )
        lowpass = torch.blackman_window(config.bass_taps * self.stride)
        self.register_buffer("lowpass", lowpass / lowpass.sum() * math.sqrt(self.stride))  # preserves noise density

    def forward(self, waveform: Tensor) -> Tensor:
        return self.filterbank.compute_power(waveform.unfold(-1, len(self.lowpass), self.stride) @ self.lowpass)

    def get_band_layout(self) -> BandLayout:
        nominal = self.filterbank.get_band_layout()
        return BandLayout(self.frequency_scale * nominal.centres, self.frequency_scale * nominal.widths)


def average_channels(log_power: Tensor) -> Tensor:
    """Return the log of the mean power over the first axis of `log_power`."""
    if log_power.shape[0] == 1:
        return log_power[0]
    return log_power.logsumexp(0) - math.log(log_power.shape[0])


def build_filters(config: FilterbankConfig) -> Tensor:
    """Return weights [bands, 2 * bins] that average each band's bins, repeated for the real and imaginary parts."""
    from torchaudio.functional import linear_fbanks, melscale_fbanks

    bin_count = config.window // 2 + 1
    # A DC offset leaks into bins 0 and 1 only, so the first band starts above them.
    low_hz = max(config.sample_rate / config.window, config.low_hz)
    create_filters = melscale_fbanks if config.scale == "mel" else linear_fbanks
    filters = create_filters(bin_count, low_hz, config.top_hz, config.count, config.sample_rate).T
    return (filters / filters.sum(1, keepdim=True).clamp_min(1e-6)).repeat_interleave(2, 1)
