"""Saves seeded timm classifiers as .pt2 and as TorchScript: `FOLDER NAME...`."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import timm
import torch


def save(folder: Path, name: str) -> None:
    """The .npz is written last."""
    torch.manual_seed(0)
    model, sample = timm.create_model(name), torch.randn(2, 3, 224, 224)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.8, 1.2)
            torch.nn.init.normal_(layer.bias, 0, 0.1)
            layer.momentum = 1.0  # one training call fits the statistics
    with torch.no_grad():
        model(sample)
        model, sample = model.eval(), sample[:1].clone()
        torch.export.save(torch.export.export(model, (sample,)), folder / f"{name}.pt2")
        torch.jit.trace(model, sample, check_trace=False).save(folder / f"{name}.pt")
        np.savez(folder / f"{name}.npz", inputs=sample.numpy(), outputs=model(sample).numpy())


if __name__ == "__main__":
    for wanted in sys.argv[2:]:
        save(Path(sys.argv[1]), wanted)
