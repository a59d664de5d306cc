"""A folder of images as inputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from nnconv.errors import OptionError
from nnconv.ir import Port
from nnconv.sizes import Shape, is_fixed

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def image_files(folder: Path) -> list[Path]:
    """Those in folders below it too, by name."""
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file()
    ]
    if not paths:
        raise OptionError(f"the folder {str(folder)!r} has no images, such as .jpg or .png files")
    return paths


def channel_axis(port: Port, shape: Shape) -> int | None:
    """The source axis of an input that holds an image's colours, if it is an image."""
    if len(shape) not in (3, 4):
        return None
    named = [axis for axis, name in port.axis_names.items() if name == "channels"]
    axes = named or [axis for axis in (len(shape) - 3, len(shape) - 1) if shape[axis] in _MODES]
    return axes[0] if len(axes) == 1 else None


def read_image(path: Path, port: Port, shape: Shape) -> Any:
    """Pixels in an input's layout: scaled to cover its size, and cropped to the centre."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise OptionError("a folder of images needs Pillow: install nnconv[images]") from None

    axis = channel_axis(port, shape)
    if axis is None or shape[axis] not in _MODES:
        raise OptionError(
            f"the input {port.source_name!r} is no image of 1, 3 or 4 channels: give it arrays"
        )
    height, width = [size for own, size in enumerate(shape) if own != axis][-2:]
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file).convert(_MODES[int(str(shape[axis]))])
    except Exception as error:  # each of Pillow's decoders has its own
        raise OptionError(f"cannot read the image {str(path)!r}: {error}") from None
    across, down = (
        size if is_fixed(size) else own for size, own in zip((width, height), image.size)
    )
    pixels = np.atleast_3d(np.asarray(ImageOps.fit(image, (across, down))))
    return np.moveaxis(pixels[None] if len(shape) == 4 else pixels, -1, axis)
