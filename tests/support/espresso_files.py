"""Writes small Espresso models."""

import json
import struct

import numpy as np

PARAMETERS = "model/coremldata.bin"


class Net:
    """A tensor of four axes is recorded without a rank, as older compilers do."""

    def __init__(self, **inputs):
        self.layers, self.shapes, self.blobs, self.header = [], {}, [], {}
        self.images = {}
        for name, shape in inputs.items():
            self.record(name, shape)

    def record(self, name, shape):
        sizes = dict(zip(["seq", "n", "k", "h", "w"], (1,) * (5 - len(shape)) + tuple(shape)))
        self.shapes[name] = sizes if len(shape) == 4 else {**sizes, "_rank": len(shape)}

    def blob(self, array, dtype="<f4"):
        self.blobs.append(np.asarray(array).astype(dtype).tobytes())
        return 2 * len(self.blobs) - 1

    def add(self, kind, bottom, shape, **keys):
        """A list of shapes gives several outputs."""
        shapes = shape if isinstance(shape, list) else [shape]
        tops = [f"t{len(self.layers)}_{i}" for i in range(len(shapes))]
        for top, shape in zip(tops, shapes):
            self.record(top, shape)
        top = ",".join(tops)
        layer = {"type": kind, "name": tops[0], "bottom": bottom, "top": top, "weights": {}}
        self.layers.append(layer | keys)
        return top

    def image(self, name, colours="RGB", scale=1, red=0, green=0, blue=0, grey=0):
        """Preprocessing for model/coremldata.bin."""
        self.images[name] = 1, colours == "BGR", colours == "grey", blue, green, red, grey, scale

    def write(self, folder):
        folder.mkdir(exist_ok=True)
        net = {"storage": "model.espresso.weights", "format_version": 200, "layers": self.layers}
        (folder / "model.espresso.net").write_text(json.dumps(net | self.header))
        (folder / "model.espresso.shape").write_text(json.dumps({"layer_shapes": self.shapes}))
        table = [struct.pack("<QQ", 2 * i + 1, len(blob)) for i, blob in enumerate(self.blobs)]
        parts = [struct.pack("<Q", len(table)), *table, *self.blobs]
        (folder / "model.espresso.weights").write_bytes(b"".join(parts))
        if self.images:
            (folder / "model").mkdir(exist_ok=True)
            (folder / PARAMETERS).write_bytes(b"".join(map(self._field, range(8))))
        return folder

    def _field(self, index):
        entries = [
            struct.pack(f"<Q{len(name)}sf", len(name), name.encode(), numbers[index])
            for name, numbers in self.images.items()
        ]
        return struct.pack("<Q", len(entries)) + b"".join(entries)
