"""Which order of passes gives the fastest ncnn models, over a zoo."""

from __future__ import annotations

import argparse
from statistics import geometric_mean

import nnconv
from bench.tables import print_table
from bench.workspace import ensure_models, source_path

ZOO = (
    "MobileNetV2",
    "MobileNetV3Small-keras3",
    "EfficientNetB0-keras3",
    "ConvNeXtTiny-keras3",
    "DenseNet121-keras3",
    "ResNet50V2-keras3",
    "Xception-keras3",
)
ORDERS = ("default", "fuse,default", "default,default", "fuse,prune", "prune,fuse", "none")


def run(options: argparse.Namespace) -> bool:
    """It holds if no order beats the default by more than noise."""
    ensure_models(ZOO)
    found = [
        {own.passes: own for own in nnconv.tune(source_path(name), ORDERS).candidates}
        for name in ZOO
    ]
    ratios = [
        [own[order].latency.median / own["default"].latency.median for order in ORDERS]
        for own in found
    ]
    rows = [*zip(ZOO, ratios), ("Geometric mean", map(geometric_mean, zip(*ratios)))]
    cells = ([name, *(f"{ratio:.2f}" for ratio in row)] for name, row in rows)
    print_table("Latency in ncnn, relative to the default order", ["Model", *ORDERS], cells)
    return all(own["default"].verdict != "slower" for own in found)
