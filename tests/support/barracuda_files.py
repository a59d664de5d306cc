"""Packs .nn files byte by byte, without nnconv's writer."""

import struct


def ints(numbers):
    return struct.pack(f"<{len(numbers) + 1}i", len(numbers), *numbers)


def text(name):
    return struct.pack("<i", len(name.encode("utf-16-le")) // 2) + name.encode()


def listed(items):
    return struct.pack("<i", len(items)) + b"".join(items)


def layer(kind, inputs="x", name="y", data=(), **fields):
    defaults = {"act": 0, "pad": (), "stride": (), "pool": (), "axis": -1, "alpha": 1, "beta": 0}
    datasets = data if isinstance(data, dict) else {f"{name}/{i}": a for i, a in enumerate(data)}
    return (
        defaults | fields | {"kind": kind, "inputs": inputs.split(), "name": name, "data": datasets}
    )


def pack(layers, inputs, outputs=("y",), memories=(), version=16, stored="<f4"):
    unit = 2 if version == 20 and stored == "<f2" else 4
    weights, packed = b"", []
    for item in layers:
        datasets = []
        for name, array in item["data"].items():
            raw = array.astype(stored).tobytes()
            raw += bytes(-len(raw) % unit)
            place = struct.pack("<qii", len(weights) // unit, int(stored[-1]), len(raw) // unit)
            datasets.append(text(name) + ints(array.shape) + place)
            weights += raw
        parts = [text(item["name"]), struct.pack("<4i", item["kind"], item["act"], 0, 0)]
        parts += [ints(item[key]) for key in ("pad", "stride", "pool")]
        parts += [struct.pack("<iffi", item["axis"], item["alpha"], item["beta"], 0)]
        packed.append(b"".join([*parts, listed([*map(text, item["inputs"])]), listed(datasets)]))
    head = struct.pack("<q", version)
    head += listed([text(name) + ints(shape) for name, shape in inputs.items()])
    head += listed([*map(text, outputs)])
    head += listed([ints(shape) + text(old) + text(new) for shape, old, new in memories])
    head += listed(packed)
    head += struct.pack("<i", unit == 2) if version >= 20 else b""
    head += bytes(16 - len(head) % 16) if version >= 19 else b""
    return head + weights
