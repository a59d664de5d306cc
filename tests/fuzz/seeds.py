"""The sound models that are mutated. They are built in a process of their own, and then kept."""

import json
import logging
import multiprocessing
import shutil
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np

import nnconv


def seeds_of(kind, cache, is_quick):
    folder = cache / (kind + "-quick" * is_quick)
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            (made := Path(scratch, kind)).mkdir()
            # TensorFlow and onnxruntime start threads, which a worker must not inherit.
            builder = multiprocessing.get_context("fork").Process(
                target=_BUILDERS[kind], args=(made, is_quick)
            )
            builder.start()
            builder.join()
            if builder.exitcode:
                raise SystemExit(f"the {kind} seeds could not be built")
            if not folder.exists():  # another run may have been quicker
                made.rename(folder)
    return sorted(folder.iterdir())


def _onnx_models(is_quick):
    from tests.formats.onnx.lift import test_composed_ops, test_image_and_sequence_rules
    from tests.support import onnx_models, random_edits, random_onnx, random_onnx_nodes

    rng = np.random.default_rng(0)
    for index in range(5 if is_quick else 150):
        yield random_onnx.random_case(index)[0]
    for index, make in enumerate(random_onnx_nodes.MAKERS * (1 if is_quick else 12)):
        yield make(rng, index % 3 == 0)[0]
    if not is_quick:
        yield from test_composed_ops.CASES
        yield from test_image_and_sequence_rules.CASES.values()
        for kind in ("onnx", "branch") * 3:
            yield onnx_models.onnx.load(random_edits.source_of(kind, None))
        yield from [onnx_models.model(_NESTED, w=onnx_models.weights(3))] * 6


_NESTED = """(float[2,3] x) => (y) {
    n = Constant<value = int64 {3}>()
    a = own.Scaled<gain = 2.0>(x, w)
    y = Loop(n, , a) <body = b (int64 i, bool c, float[2,3] s) => (bool d, float[2,3] t) {
        d = Identity(c)
        t = Add(s, w)
    }>
}
<domain: "own", opset_import: ["" : 17]>
Scaled <gain> (p, q) => (r) {
    k = Constant<value_float: float = @gain>()
    m = Mul(p, k)
    r = Add(m, q)
}"""


def _onnx(folder, is_quick):
    for index, model in enumerate(_onnx_models(is_quick)):
        (folder / f"{index:03}.onnx").write_bytes(model.SerializeToString())


def _convert_onnx(is_quick, target_of):
    from tests.support.onnx_models import saved

    for index, model in enumerate(_onnx_models(is_quick)):
        target = target_of(f"converted{index:03}")
        with suppress(nnconv.UnsupportedError):
            nnconv.convert(saved(model), target, fp16=index % 5 == 0)


def _param(folder, is_quick):
    from tests.formats.ncnn.test_reader import LAYERS, chain

    def new_folder(name):
        (folder / name).mkdir()
        return folder / name

    for index, (shape, layer, weights) in enumerate(LAYERS):
        for name, known in {"fixed": shape, "free": ()}.items():
            chain(new_folder(f"{name}{index:03}"), [layer, "TanH"], weights, known)
    _convert_onnx(is_quick, lambda name: new_folder(name) / "a.param")
    for refused in [each for each in folder.iterdir() if not any(each.iterdir())]:
        refused.rmdir()


def _barracuda(folder, is_quick):
    from tests.formats.barracuda.test_reader import MEANINGS, sample
    from tests.support.barracuda_files import pack

    files = [sample(), *[pack(layers, {"x": x.shape}) for layers, x, _ in MEANINGS.values()]]
    for index, data in enumerate(files):
        (folder / f"{index:03}.nn").write_bytes(data)
    _convert_onnx(is_quick, lambda name: folder / f"{name}.nn")


def _text(folder, is_quick):
    """Dumps for a target and, since those convert to no other, the same without their header."""
    from tests.support.onnx_models import saved

    for index, model in enumerate(_onnx_models(is_quick)):
        target = ["ncnn", "onnx", "barracuda"][index % 3]
        passes = "default" if index % 2 else "none"
        with suppress(nnconv.UnsupportedError):
            graph = nnconv.optimize(nnconv.load(saved(model)), passes, target)
            (made := folder / "made").mkdir(exist_ok=True)
            nnconv.dump(graph, made / "a.nnir")
            made.rename(folder / f"{index:03}")
            if target != "onnx":
                path = (
                    shutil.copytree(folder / f"{index:03}", folder / f"{index:03}-any") / "a.nnir"
                )
                header, _, rest = path.read_text().partition("\n")
                weights = "weights='a.nnir.bin'" if "weights=" in header else ""
                path.write_text(f"model(version=1, {weights})\n{rest}")
    shutil.rmtree(folder / "made", ignore_errors=True)


def _espresso(folder, is_quick):
    from tests.formats.espresso.file.test_files import small
    from tests.formats.espresso.file.test_preprocessing import IMAGES, image_net
    from tests.formats.espresso.lift.test_models import classifier_head
    from tests.formats.espresso.lift.test_rules import CASES, net_of

    images = [image_net(colours, in_net) for colours in IMAGES for in_net in (False, True)]
    nets = [*map(net_of, CASES), *[small(), classifier_head()] * 10, *images * 5]
    for index, net in enumerate(nets):
        net.write(folder / f"{index:03}")


def _keras(folder, is_quick):
    from tests.support.handmade_h5 import write_classifier

    write_classifier(folder / "classifier.h5")
    _write_keras1(folder / "keras1.h5")
    if is_quick:
        return
    for copy in range(8):
        shutil.copy(folder / "keras1.h5", folder / f"keras1-{copy}.h5")

    from tests.support import keras_models, random_functions, random_keras, random_sequences

    logging.disable()
    warnings.simplefilter("ignore")
    makers = random_keras.MAKERS + random_functions.MAKERS
    for seed in range(160):
        generation = 2 + seed % 2
        if seed % 5 == 0:
            model = random_sequences.random_case(seed, generation)[0]
        else:
            model = random_keras.random_case(seed, generation, makers).model
        keras_models.seed_weights(model)
        is_archive = seed % 8 != 1 if generation == 3 else seed % 8 == 2
        path = folder / f"{seed:03}{'.keras' if is_archive else '.h5'}"
        try:
            keras_models.save_model(model, path)
        except (TypeError, ValueError, NotImplementedError):  # not every form holds every layer
            path.unlink(missing_ok=True)


def _write_keras1(path):
    import h5py

    window = {"border_mode": "valid", "dim_ordering": "th"}
    plain = {"activation": "relu", "bias": True}
    kernel = {"nb_filter": 2, "nb_row": 3, "nb_col": 3, "subsample": [1, 1], **window, **plain}
    gates = {"output_dim": 2, "activation": "tanh", "inner_activation": "hard_sigmoid"}
    layers = [
        ("Convolution2D", {"batch_input_shape": [None, 3, 6, 6], **kernel}, [(2, 3, 3, 3), (2,)]),
        ("BatchNormalization", {"mode": 0, "epsilon": 1e-3, "axis": 1}, [(2,)] * 4),
        ("MaxPooling2D", {"pool_size": [2, 2], "strides": [2, 2], **window}, []),
        ("Reshape", {"target_shape": [2, 4]}, []),
        ("GRU", gates, [(4, 2), (2, 2), (2,)] * 3),
        ("Dense", {"output_dim": 3, **plain}, [(2, 3), (3,)]),
    ]
    entries = [{"class_name": kind, "config": {"name": kind, **own}} for kind, own, _ in layers]
    with h5py.File(path, "w") as file:
        file.attrs["keras_version"] = np.bytes_("1.2.2")
        file.attrs["model_config"] = json.dumps({"class_name": "Sequential", "config": entries})
        root = file.create_group("model_weights")
        root.attrs["layer_names"] = np.array([kind for kind, _, _ in layers], "S")
        for kind, _, shapes in layers:
            weights = {f"{kind}_{i}": np.ones(shape, "f") for i, shape in enumerate(shapes)}
            root.create_group(kind).attrs["weight_names"] = np.array(list(weights), "S")
            root[kind].update(weights)


def _pt2(folder, is_quick):
    for path in (Path(__file__).parents[1] / "formats" / "pt2" / "exports").glob("*.pt2"):
        if not is_quick or path.name.startswith(("small", "bounded")):
            (folder / path.name).write_bytes(path.read_bytes())


_BUILDERS = {
    "pt2": _pt2,
    "onnx": _onnx,
    "param": _param,
    "barracuda": _barracuda,
    "espresso": _espresso,
    "keras": _keras,
    "text": _text,
}
