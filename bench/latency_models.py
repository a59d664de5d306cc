"""Saves seeded models as TorchScript and ONNX: `python -m bench.latency_models FOLDER NAME...`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.torch_models import UNet, conv, resnet18


def audio() -> Any:
    """Separable 1-D convolutions over a spectrogram."""
    layers: list[Any] = [nn.Conv1d(64, 128, 11, 2, 5), nn.BatchNorm1d(128), nn.ReLU()]
    for kernel in (13, 15, 17, 19):
        depthwise = nn.Conv1d(128, 128, kernel, 1, kernel // 2, groups=128)
        layers += [depthwise, nn.Conv1d(128, 128, 1), nn.BatchNorm1d(128), nn.ReLU()]
    head = [nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(128, 35)]
    return nn.Sequential(*layers, nn.MaxPool1d(2), nn.Conv1d(128, 128, 3), nn.ReLU(), *head)


def decoder() -> Any:
    """Frames to a waveform."""
    layers: list[Any] = [nn.Conv1d(80, 128, 7, 1, 3)]
    for wide in (128, 64, 32):
        layers += [nn.LeakyReLU(0.1), nn.ConvTranspose1d(wide, wide // 2, 8, 4, 2)]
        layers += [nn.LeakyReLU(0.1), nn.Conv1d(wide // 2, wide // 2, 3, 1, 1)]
    return nn.Sequential(*layers, nn.Conv1d(16, 1, 7, 1, 3), nn.Tanh())


def multiplier() -> Any:
    """Separable convolutions with a depth multiplier of 2."""
    layers = [conv(3, 16, 3, 2, nn.ReLU)]
    for wide, out, stride in [(16, 32, 1), (32, 32, 2), (32, 64, 1), (64, 64, 2), (64, 128, 1)]:
        depthwise = nn.Conv2d(wide, 2 * wide, 3, stride, 1, groups=wide)
        layers += [depthwise, nn.ReLU(), conv(2 * wide, out, 1, 1, nn.ReLU)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


class Inverted(nn.Module):
    def __init__(self, wide: int, out: int) -> None:
        super().__init__()
        self.keeps_size, inner = wide == out, 6 * wide
        depthwise = nn.Conv2d(inner, inner, 3, 1 if self.keeps_size else 2, 1, groups=inner)
        middle = [depthwise, nn.BatchNorm2d(inner), nn.ReLU6()]
        ends = conv(wide, inner, 1, 1, nn.ReLU6), conv(inner, out, 1, 1, nn.Identity)
        self.body = nn.Sequential(ends[0], *middle, ends[1])

    def forward(self, x: Any) -> Any:
        return x + self.body(x) if self.keeps_size else self.body(x)


def inverted() -> Any:
    """MobileNetV2's blocks, in a form that a peer can convert."""
    widths = [16, 24, 24, 32, 32, 32, 64, 64, 64, 64, 160, 160, 160]
    head = [conv(160, 1280, 1, 1, nn.ReLU6), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    blocks = map(Inverted, widths, widths[1:])
    return nn.Sequential(conv(3, 16, 3, 2, nn.ReLU6), *blocks, *head, nn.Linear(1280, 1000))


class Recurrent(nn.Module):
    def __init__(self, cell: Any) -> None:
        super().__init__()
        self.cells = cell(80, 128, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(256, 32)

    def forward(self, x: Any) -> Any:
        return self.head(self.cells(x)[0])


class Encoder(nn.Module):
    def __init__(self, width: int = 384) -> None:
        super().__init__()
        self.norm, self.attention = (
            nn.LayerNorm(width),
            nn.MultiheadAttention(width, 6, batch_first=True),
        )
        mlp = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
        self.mlp = nn.Sequential(nn.LayerNorm(width), *mlp)

    def forward(self, x: Any) -> Any:
        y = self.norm(x)
        x = x + self.attention(y, y, y, need_weights=False)[0]
        return x + self.mlp(x)


MODELS: dict[str, tuple[Callable[[], Any], tuple[int, ...]]] = {
    "resnet18": (resnet18, (3, 224, 224)),
    "inverted": (inverted, (3, 224, 224)),
    "unet": (UNet, (3, 128, 128)),
    "audio1d": (audio, (64, 400)),
    "decoder1d": (decoder, (80, 100)),
    "multiplier": (multiplier, (3, 128, 128)),
    "lstm": (lambda: Recurrent(nn.LSTM), (100, 80)),
    "gru": (lambda: Recurrent(nn.GRU), (100, 80)),
    "transformer": (lambda: nn.Sequential(Encoder(), Encoder()), (197, 384)),
}


def export(stem: Path) -> None:
    """The .npz is written last."""
    torch.manual_seed(0)
    make, shape = MODELS[stem.name]
    model, x = make(), torch.randn(1, *shape)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.momentum = 1.0  # one training call fits the statistics
    model(x)
    torch.jit.trace(model.eval(), x, check_trace=False).save(stem.with_suffix(".pt"))
    torch.onnx.export(model, (x,), stem.with_suffix(".onnx"), opset_version=17, dynamo=False)
    np.savez(stem.with_suffix(".npz"), inputs=x.numpy(), outputs=model(x).detach().numpy())


if __name__ == "__main__":
    for name in sys.argv[2:]:
        export(Path(sys.argv[1], name))
