"""Which order of passes gives the fastest ncnn models, over a zoo."""

from __future__ import annotations

import argparse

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
    comparison = nnconv.tune([source_path(name) for name in ZOO], ORDERS)
    found = [{own.passes: own for own in tuning.candidates} for tuning in comparison.tunings]
    ratios = [
        [own[order].latency.median / own["default"].latency.median for order in ORDERS]
        for own in found
    ]
    means = {own.passes: own.ratio for own in comparison.means}
    rows = [*zip(ZOO, ratios), ("Geometric mean", [means[order] for order in ORDERS])]
    cells = ([name, *(f"{ratio:.2f}" for ratio in row)] for name, row in rows)
    print_table("Latency in ncnn, relative to the default order", ["Model", *ORDERS], cells)
    return all(own["default"].verdict != "slower" for own in found)
