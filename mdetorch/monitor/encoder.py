"""The default encoder: the feature transform T(·; φ) of Watanabe et al., section 3.2."""

from collections.abc import Iterator
from typing import cast

from torch import Tensor, nn

from mdetorch.features.frame_ops import slice_at_lag
from mdetorch.features.stream_state import History, StreamState
from mdetorch.monitor.config import EncoderConfig


class ConvLayer(nn.Sequential):
    """A convolution over time, batch norm and ReLU. Its taps span `span` frames, `lookahead` of them in the future.

    It has three taps, or one if `dilation` is 0.
    """

    def __init__(self, input_channels: int, output_channels: int, dilation: int, is_causal: bool = False) -> None:
        self.tap_count = 3 if dilation else 1
        self.dilation = max(1, dilation)
        self.span = (self.tap_count - 1) * self.dilation
        self.lookahead = 0 if is_causal else dilation
        convolution = nn.Conv2d(
            input_channels,
            output_channels,
            kernel_size=(1, self.tap_count),
            padding=(0, self.lookahead),
            dilation=(1, self.dilation),
            bias=False,
        )
        super().__init__(convolution, nn.BatchNorm2d(output_channels, momentum=0.05), nn.ReLU(inplace=True))

    def convolve_unpadded(self, frames: Tensor) -> Tensor:
        """Map [batch, `span` + n, inputs] to [batch, n, outputs], with the batch norm folded into the taps."""
        convolution, norm, _ = cast(tuple[nn.Conv2d, nn.BatchNorm2d, nn.Module], self)
        gain = norm.weight * (cast(Tensor, norm.running_var) + norm.eps).rsqrt()
        taps = (convolution.weight[:, :, 0] * gain[:, None, None]).permute(2, 1, 0).contiguous()
        batch_size = frames.shape[0]
        frame_count = frames.shape[1] - self.span
        output = (norm.bias - gain * cast(Tensor, norm.running_mean)).repeat(batch_size, frame_count, 1)
        for tap in range(self.tap_count):
            output.baddbmm_(frames.narrow(1, tap * self.dilation, frame_count), taps[tap].expand(batch_size, -1, -1))
        return output.relu_()


class ConvEncoder(nn.Module):
    """Residual dilated convolutions over time. It reads `reach` past frames and `lookahead` future frames."""

    def __init__(self, input_channels: int, config: EncoderConfig) -> None:
        super().__init__()
        self.first = ConvLayer(input_channels, config.width, dilation=0)
        first_causal = len(config.dilations) - config.causal
        layers = [
            ConvLayer(config.width, config.width, dilation, is_causal=index >= first_causal)
            for index, dilation in enumerate(config.dilations)
        ]
        self.layers = nn.ModuleList(layers)
        self.histories = nn.ModuleList(History(layer.span, time_dim=1) for layer in layers)
        self.reach = sum(layer.span - layer.lookahead for layer in layers)
        self.lookahead = sum(layer.lookahead for layer in layers)

    def forward(self, features: Tensor) -> Tensor:
        """Map [batch, inputs, frame] to [batch, width, frame]."""
        # A CPU convolves fastest on images that are one row high, with the channels last in memory.
        hidden = self.first(features.transpose(1, 2).contiguous()[:, None].permute(0, 3, 1, 2))
        for layer, _ in self._iterate_layers():
            hidden = hidden + layer(hidden if layer.lookahead else nn.functional.pad(hidden, [layer.span, 0]))
        return hidden.squeeze(2)

    def step(self, features: Tensor, mask: Tensor, state: StreamState) -> Tensor:
        """Run `forward` on a stream, `lookahead` frames late. `mask` starts `lookahead` frames before `features`."""
        frame_count = features.shape[2]
        lag = 0
        hidden = self.first.convolve_unpadded(features.mT.contiguous())
        for layer, history in self._iterate_layers():
            frames = history.prepend(hidden * slice_at_lag(mask, lag, frame_count).mT, state)
            hidden = frames.narrow(1, layer.span - layer.lookahead, frame_count) + layer.convolve_unpadded(frames)
            lag += layer.lookahead
        return hidden.mT

    def _iterate_layers(self) -> Iterator[tuple[ConvLayer, History]]:
        return cast(Iterator[tuple[ConvLayer, History]], zip(self.layers, self.histories, strict=True))
