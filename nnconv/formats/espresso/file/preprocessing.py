"""Finds the `pixel * scale + bias` of image inputs, which no layer performs.

The compiler writes it to `model/coremldata.bin`. Newer ones repeat it in the net.
"""

from __future__ import annotations

import struct
from math import isclose, isfinite
from pathlib import Path
from typing import Any

from nnconv.errors import ModelError
from nnconv.limits import MAX_PREPROCESSING_BYTES

PREPROCESSING = "transform_params"
PARAMETERS_FILE = Path("model", "coremldata.bin")
WITHOUT_IT = "convert with --no-preprocessing and scale the pixels yourself"

_FLAGS = ("is_image", "is_bgr", "is_grey")
_FIELDS = (*_FLAGS, "blue", "green", "red", "grey", "scale")

Transform = dict[str, Any]
"""The net's keys. `biases`, with one for each channel in order, is there if that is known."""


def read_transforms(path: Path, in_net: dict[str, Transform]) -> dict[str, Transform]:
    """By the name of the input."""
    try:
        images = {name: _transform(fields) for name, fields in _read_fields(path).items()}
    except (ValueError, struct.error) as error:
        cause = "it ends too soon" if isinstance(error, struct.error) else error
        raise ModelError(
            f"the image preprocessing in {PARAMETERS_FILE} cannot be read ({cause})"
        ) from None
    transforms = dict(in_net)
    for name, transform in images.items():
        if transform is None:
            continue
        if name in in_net and not _agree(in_net[name], transform):
            raise ModelError(f"the net and {PARAMETERS_FILE} preprocess {name!r} differently")
        transforms[name] = in_net.get(name, {}) | transform
    return transforms


def _read_fields(path: Path) -> dict[str, dict[str, float]]:
    """A map for each field: a count, then for each input its name's length, name and number."""
    if not path.is_file():
        raise ValueError("it is not a regular file")
    with path.open("rb") as file:
        data = file.read(MAX_PREPROCESSING_BYTES + 1)
    if len(data) > MAX_PREPROCESSING_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_PREPROCESSING_BYTES:,} bytes")
    inputs: dict[str, dict[str, float]] = {}
    at = 0
    for field in _FIELDS:
        (count,), at = struct.unpack_from("<Q", data, at), at + 8
        for _ in range(count):
            (length,) = struct.unpack_from("<Q", data, at)
            name, number = struct.unpack_from(f"<{length}sf", data, at + 8)
            fields = inputs.setdefault(name.decode(errors="replace"), {})
            if field in fields:
                raise ValueError("it lists an input twice")
            fields[field], at = number, at + 12 + length
    if at != len(data):
        raise ValueError("it holds more than the known fields")
    return inputs


def _transform(fields: dict[str, float]) -> Transform | None:
    """None for an input that is no image."""
    if not fields.get("is_image", 1):
        return None
    if len(fields) < len(_FIELDS):
        raise ValueError("an input lacks some fields")
    is_image, is_bgr, is_grey, blue, green, red, grey, scale = map(fields.__getitem__, _FIELDS)
    flags = (is_image, is_bgr, is_grey)
    if flags not in ((1, 0, 0), (1, 1, 0), (1, 0, 1)) or not all(map(isfinite, fields.values())):
        raise ValueError("it holds impossible values")
    return {
        "scale": scale,
        "bias_r": red,
        "bias_g": green,
        "bias_b": blue,
        "is_network_bgr": int(is_bgr),
        "biases": [grey] if is_grey else [blue, green, red] if is_bgr else [red, green, blue],
    }


def _agree(in_net: Transform, in_file: Transform) -> bool:
    """Which of the net's keys holds a channel's bias is known only for RGB."""
    given, biases = [in_net.get(f"bias_{colour}", 0) for colour in "rgb"], in_file["biases"]
    if len(biases) == 1:
        readings = [[bias] for bias in (*given, in_net.get("bias_a", 0))]
    else:
        readings = [given, given[::-1]] if in_file["is_network_bgr"] else [given]

    def are_close(a: list[float], b: list[float]) -> bool:
        return all(isclose(x, y, rel_tol=1e-6) for x, y in zip(a, b))

    return are_close([in_net.get("scale", 1)], [in_file["scale"]]) and any(
        are_close(reading, biases) for reading in readings
    )
