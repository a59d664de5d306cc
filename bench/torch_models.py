"""Exports seeded PyTorch models: `python torch_models.py FOLDER NAME-EXPORTER-OPSET...`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional


def conv(wide: int, out: int, kernel: int = 1, stride: int = 1, activation: Any = nn.SiLU) -> Any:
    layer = nn.Conv2d(wide, out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(out), activation())


class Residual(nn.Module):
    def __init__(self, wide: int, out: int) -> None:
        super().__init__()
        stride = out // wide
        self.body = nn.Sequential(
            conv(wide, out, 3, stride, nn.ReLU), conv(out, out, 3, 1, nn.Identity)
        )
        self.skip = conv(wide, out, 1, stride, nn.Identity) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        return (self.body(x) + self.skip(x)).relu()


def resnet18() -> Any:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [conv(3, 64, 7, 2, nn.ReLU), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


def shuffles() -> Any:
    class ChannelShuffle(nn.Module):
        def forward(self, x: Any) -> Any:
            n, c, h, w = x.shape
            return x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, c, h, w)

    first = [nn.PixelUnshuffle(2), conv(12, 16, 3, 1, nn.Hardswish), ChannelShuffle()]
    return nn.Sequential(*first, conv(16, 12, 3, 1, nn.Mish), nn.PixelShuffle(2))


class Block(nn.Module):
    """A transformer block whose attention is `module`, `packed` or `causal`."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind, self.norm = kind, nn.LayerNorm(64)
        self.attention = nn.MultiheadAttention(64, 4, batch_first=True)
        self.qkv, self.project = nn.Linear(64, 192), nn.Linear(64, 64)
        gelu = nn.GELU("tanh" if kind == "causal" else "none")
        self.mlp = nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 128), gelu, nn.Linear(128, 64))

    def attend(self, x: Any) -> Any:
        if self.kind == "module":
            return self.attention(x, x, x, need_weights=False)[0]
        n, steps, width = x.shape
        if self.kind == "packed":
            q, k, v = self.qkv(x).reshape(n, steps, 3, 4, 16).permute(2, 0, 3, 1, 4).unbind(0)
        else:
            q, k, v = (t.view(n, steps, 4, 16).transpose(1, 2) for t in self.qkv(x).split(64, 2))
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.kind == "causal")
        return self.project(y.transpose(1, 2).reshape(n, steps, width))

    def forward(self, x: Any) -> Any:
        x = x + self.attend(self.norm(x))
        return x + self.mlp(x)


class ViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 64, 16, 16)
        self.token = nn.Parameter(torch.randn(1, 1, 64))
        self.positions = nn.Parameter(torch.randn(1, 25, 64))
        self.blocks = nn.Sequential(Block("module"), Block("packed"), nn.LayerNorm(64))
        self.head = nn.Linear(64, 10)

    def forward(self, x: Any) -> Any:
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.blocks(x)[:, 0])


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(100, 64), nn.Embedding(128, 64)
        self.blocks = nn.Sequential(Block("causal"), nn.LayerNorm(64), nn.Linear(64, 100))

    def forward(self, ids: Any) -> Any:
        return self.blocks(self.words(ids) + self.positions(torch.arange(ids.shape[1])))


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(100, 16), nn.Linear(48, 5)
        self.lstm = nn.LSTM(16, 24, 2, batch_first=True, bidirectional=True)

    def forward(self, ids: Any) -> Any:
        return self.head(self.lstm(self.words(ids))[0])


class UNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(conv(a, b, 3, 1, nn.ReLU) for a, b in [(3, 8), (8, 8), (8, 8)])
        self.up = nn.ModuleList(conv(16, 8, 3, 1, nn.ReLU) for _ in range(2))

    def forward(self, x: Any) -> Any:
        fine = self.down[0](x)
        middle = self.down[1](functional.max_pool2d(fine, 2))
        x = self.down[2](functional.max_pool2d(middle, 2))
        x = functional.interpolate(x, size=middle.shape[2:], mode="bilinear")
        x = self.up[0](torch.cat([middle, x], 1))
        x = functional.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        dy, dx = fine.shape[2] - x.shape[2], fine.shape[3] - x.shape[3]
        x = functional.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        return self.up[1](torch.cat([fine, x], 1))


class Detector(nn.Module):
    """Two scales of features, under an anchored (v5) or a distribution (v8) head."""

    def __init__(self, version: int, best: int = 0) -> None:
        super().__init__()
        self.version, self.best = version, best
        self.stem = nn.Sequential(conv(12, 16, 3, 2), conv(16, 32, 3, 2))
        self.half_block, self.down = conv(16, 16, 3), conv(48, 32, 3, 2)
        self.pooled, self.merge = conv(64, 32), conv(64, 32)
        self.heads = nn.ModuleList(
            nn.Conv2d(32, 3 * 9 if version == 5 else 64 + 4, 1) for _ in range(2)
        )
        self.expectation = nn.Conv2d(16, 1, 1, bias=False)
        self.expectation.weight.data = torch.arange(16.0).view(1, 16, 1, 1)
        self.register_buffer("anchors", torch.rand(1, 3, 1, 1, 2) * 30)

    def features(self, x: Any) -> list[Any]:
        x = torch.cat([x[..., i::2, j::2] for j in (0, 1) for i in (0, 1)], 1)
        a, b = self.stem(x).chunk(2, 1)
        fine = torch.cat([a, b, b + self.half_block(b)], 1)
        coarse = self.down(fine)
        coarse = self.pooled(torch.cat([coarse, functional.max_pool2d(coarse, 5, 1, 2)], 1))
        upsampled = functional.interpolate(coarse, scale_factor=2.0)
        return [self.heads[0](self.merge(torch.cat([upsampled, a, b], 1))), self.heads[1](coarse)]

    def grid(self, x: Any) -> Any:
        rows, columns = (torch.arange(size, dtype=torch.float32) for size in x.shape[2:])
        return torch.stack(torch.meshgrid(rows, columns, indexing="ij")[::-1], 2)

    def anchored(self, x: Any, stride: int) -> Any:
        n, _, h, w = x.shape
        cells = x.view(n, 3, 9, h, w).permute(0, 1, 3, 4, 2).sigmoid()
        centre, size, scores = cells.split((2, 2, 5), 4)
        centre = (centre * 2 + (self.grid(x).expand(1, 3, h, w, 2) - 0.5)) * stride
        return torch.cat([centre, (size * 2) ** 2 * self.anchors, scores], 4).view(n, -1, 9)

    def distributed(self, maps: list[Any]) -> Any:
        n = maps[0].shape[0]
        bins, scores = torch.cat([x.view(n, 68, -1) for x in maps], 2).split((64, 4), 1)
        points = torch.cat([self.grid(x).view(-1, 2) + 0.5 for x in maps]).transpose(0, 1)
        cells = [x.shape[2] * x.shape[3] for x in maps]
        strides = torch.cat([torch.full((count, 1), s) for count, s in zip(cells, (8.0, 16.0))])
        sides = self.expectation(bins.view(n, 4, 16, -1).transpose(2, 1).softmax(1))
        before, after = sides.view(n, 4, -1).chunk(2, 1)
        low, high = points.unsqueeze(0) - before, points.unsqueeze(0) + after
        boxes = torch.cat([(low + high) / 2, high - low], 1) * strides.transpose(0, 1)
        return torch.cat([boxes, scores.sigmoid()], 1)

    def forward(self, x: Any) -> Any:
        maps = self.features(x)
        if self.version == 5:
            return torch.cat(list(map(self.anchored, maps, (8, 16))), 1)
        found = self.distributed(maps)
        if not self.best:
            return found
        found = found.permute(0, 2, 1)
        _, rows = found[..., 4:].amax(-1).topk(self.best)
        return found.gather(1, rows.unsqueeze(-1).repeat(1, 1, 8))


MODELS: dict[str, Callable[[], Any]] = {
    "resnet18": resnet18,
    "shuffles": shuffles,
    "vit": ViT,
    "gpt": GPT,
    "lstm": Tagger,
    "unet": UNet,
    "yolo5": lambda: Detector(5),
    "yolo8": lambda: Detector(8),
    "yolo8topk": lambda: Detector(8, best=10),
}


def export(folder: Path, case: str) -> None:
    """A name that ends in `_free` leaves the image's sides or the sequence's length free."""
    name, exporter, opset = case.split("-")
    torch.manual_seed(0)
    model = MODELS[name.removesuffix("_free")]()
    is_text = isinstance(model, GPT | Tagger)
    sample = torch.randint(100, (2, 12)) if is_text else torch.randn(2, 3, 64, 96)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            nn.init.uniform_(layer.weight, 0.8, 1.2)
            nn.init.normal_(layer.bias, 0, 0.1)
            layer.momentum = 1.0  # one training call fits the statistics
    model(sample)
    axes = {1: "steps"} if is_text else {2: "height", 3: "width"}
    options: dict[str, Any] = {"dynamo": exporter == "dynamo", "external_data": False}
    if name.endswith("_free") and exporter == "dynamo":
        options["dynamic_shapes"] = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC)]
    elif name.endswith("_free"):
        options["dynamic_axes"] = {"x": axes}
    path = folder / f"{case}.onnx"
    torch.onnx.export(
        model.eval(), (sample[:1],), path, input_names=["x"], opset_version=int(opset), **options
    )


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        export(Path(sys.argv[1]), wanted)
