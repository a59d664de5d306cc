"""Keras: configs, the names and shapes of weights, and the bytes of .h5 and .keras files."""

import io
import zipfile
from functools import cache

import h5py
import numpy as np

from tests.fuzz.mutations import FLOATS, TEXTS, changed_json, damaged, integers, resized

_DULL = ("initializer", "regularizer", "constraint", "trainable", "module", "registered_name")


def write_input(rng, seeds, folder):
    seed = rng.choice(seeds)
    donor = rng.choice([other for other in seeds if other.suffix == seed.suffix])
    source, draw = folder / f"model{seed.suffix}", rng.random()
    if draw < 0.1:
        source.write_bytes(damaged(rng, seed.read_bytes()))
        return source
    dull = (*_DULL, "dtype", "build_config", "compile_config") if rng.random() < 0.85 else ()
    config = _config(seed)
    if draw < 0.8:
        config = changed_json(rng, config, _config(donor), is_dull=lambda k: str(k).endswith(dull))
    elif draw < 0.82:
        config = damaged(rng, config.encode()).decode(errors="ignore").replace("\0", "")
    change = _change_weights if draw >= 0.82 else lambda rng, file: None
    if seed.suffix == ".h5":
        source.write_bytes(seed.read_bytes())
        with h5py.File(source, "r+") as file:
            file.attrs["model_config"] = config
            change(rng, file)
        return source
    members = _members(seed) | {"config.json": config.encode()}
    with h5py.File(weights := io.BytesIO(members["model.weights.h5"]), "r+") as file:
        change(rng, file)
    members["model.weights.h5"] = weights.getvalue()
    if rng.random() < 0.05:
        name = rng.choice(list(members))
        members[name] = damaged(rng, members[name])
    method = rng.choice([zipfile.ZIP_STORED] * 9 + [zipfile.ZIP_DEFLATED])
    with zipfile.ZipFile(source, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return source


def _members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@cache
def _config(path):
    if path.suffix == ".keras":
        return _members(path)["config.json"].decode()
    with h5py.File(path) as file:
        return file.attrs["model_config"]


def _change_weights(rng, file):
    names = []
    file.visit(names.append)
    datasets = [name for name in names if isinstance(file[name], h5py.Dataset)]
    attributes = [(name, key) for name in ["/", *names] for key in file[name].attrs]
    draw = rng.random()
    if datasets and draw < 0.6:
        name = rng.choice(datasets)
        _replace_dataset(rng, file, name, np.asarray(file[name]))
    elif attributes and draw < 0.85:
        name, key = rng.choice(attributes)
        old = np.ravel(file[name].attrs.pop(key)).tolist()
        texts = np.array([str(text).encode() for text in resized(rng, old, "x")], "S")
        others = [7, 0.5, np.zeros((2, 2)), "1.2.2", "3.0.0", b"\xff", h5py.Empty("f")]
        if key != "model_config" and rng.random() < 0.9:
            new = rng.choice([texts, texts, rng.choice(others)])
            file[name].attrs[key] = np.bytes_(new) if isinstance(new, bytes) else new
    elif names:
        name = rng.choice(names)
        file.move(name, "moved")
        links = [h5py.SoftLink(to) for to in (f"/{name}", "/", f"/{rng.choice(names)}", "/none")]
        if rng.random() < 0.7:
            file[name] = rng.choice([*links, h5py.ExternalLink("other.h5", "/"), 1.0, file["/"]])


def _replace_dataset(rng, file, name, array):
    del file[name]
    shape = [abs(size) for size in integers(rng, array.shape, 32)][:6]
    match rng.randrange(6):
        case 0:  # declared, but never written
            if np.prod(shape, dtype=float) < 2**60:
                file.create_dataset(name, shape, "f4", chunks=all(shape or [0]) or None)
        case 1:
            file[name] = array.astype(rng.choice(["f2", "f8", ">f4", "i4", "u1", "?", "c8", "S4"]))
        case 2 if array.ndim and array.size:
            file.create_dataset(name, data=array, compression="gzip")
        case 3:
            number = rng.choice([each for each in FLOATS if each != 1e300])
            file[name] = np.full(array.shape, number, "f4")
        case 4:
            file[name] = rng.choice([TEXTS[2], h5py.Empty("f"), array.T])
        case _:
            file[name] = np.resize(array, [size % 12 for size in shape])
