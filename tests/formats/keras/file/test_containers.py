"""Each kind of file that Keras writes, holding each kind of graph."""

import shutil
import zipfile

import h5py
import numpy as np
import pytest

import nnconv
from tests.support.keras_models import chain, random_inputs, run_keras, save_model, seed_weights
from tests.support.runtimes import assert_close, run_converted

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["keras2", "keras3"])
def keras(request):
    return request.getfixturevalue(request.param)


def agree(model, source, tolerance=1e-4, **options):
    report = nnconv.convert(source, source.parent / "converted.param", **options)
    inputs = random_inputs(model)
    assert_close(run_converted(report, inputs), run_keras(model, inputs), tolerance)
    return report


def write(model, folder, name):
    """A name with "weights" in it gets the weights alone, and the architecture beside them."""
    if "weights" not in name:
        return save_model(model, folder / name)
    model.save_weights(str(folder / name))
    (folder / f"{name.partition('.')[0]}.json").write_text(model.to_json())
    return folder / name


def agree_in_each_container(keras, model, folder, tolerance=1e-4):
    seed_weights(model)
    names = ["a.h5", "b.keras", "c.weights.h5", *["weights.h5"] * (keras.__name__ == "tf_keras")]
    return [agree(model, write(model, folder, name), tolerance) for name in names]


def block(keras, **options):
    layers = keras.layers
    stack = [layers.Dense(4, **options), layers.BatchNormalization(**options)]
    model = chain(keras, (4,), *stack, layers.Dense(4, **options))
    seed_weights(model)
    return model


def nested(keras):
    layers = keras.layers
    inner = keras.Sequential([layers.BatchNormalization(), block(keras), layers.Dense(4)])
    return keras.Sequential([keras.Input((4,)), block(keras), inner, layers.Dense(2)])


def frozen(keras):
    first, second = block(keras), block(keras)
    first.trainable = second.layers[1].trainable = False
    return chain(keras, (4,), chain(keras, (4,), first, second), keras.layers.Dense(2))


def thawed(keras):
    inner = block(keras)
    inner.trainable = False
    inner.layers[-1].trainable = True
    return chain(keras, (4,), inner)


def called_twice(keras):
    inner, dense = block(keras), keras.layers.Dense(4)
    return chain(keras, (4,), dense, inner, dense, keras.layers.Dense(4), inner)


def shared_by_models(keras):
    dense = keras.layers.Dense(4)
    first, second = chain(keras, (4,), dense), chain(keras, (4,), dense, keras.layers.Dense(4))
    return chain(keras, (4,), first, second)


def shared_model(keras):
    inner = block(keras)
    return chain(keras, (4,), chain(keras, (4,), inner), chain(keras, (4,), inner, block(keras)))


def shared_with_wrappers(keras):
    each, dense = keras.layers.TimeDistributed, keras.layers.Dense(4)
    return chain(keras, (3, 4), each(dense), each(dense), dense, keras.layers.Dense(4))


def namesakes(keras):
    return chain(keras, (4,), *(chain(keras, (4,), keras.layers.Dense(4, name="d")) for _ in "ab"))


def distributed(keras):
    each = keras.layers.TimeDistributed
    return chain(keras, (3, 4), each(block(keras)), each(keras.layers.Dense(2)))


def many_of_a_kind(keras):
    return chain(keras, (4,), *(keras.layers.Dense(4) for _ in range(12)))


def lists(keras):
    b, a = keras.Input((4,), name="b"), keras.Input((4,), name="a")
    difference = keras.layers.Subtract(name="z")([a, b])
    return keras.Model([b, a], [difference, keras.layers.Dense(2, name="y")(a)])


def dicts(keras):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    outputs = {"z": keras.layers.Subtract()([a, b]), "y": keras.layers.Dense(2)(a)}
    return keras.Model({"b": b, "a": a}, outputs)


def nested_dicts(keras):
    x, y = keras.Input((4,)), keras.Input((4,))
    results = dicts(keras)({"b": x, "a": y})
    return keras.Model([x, y], [results["z"], keras.layers.Dense(3)(results["y"])])


def odd_names(keras):
    names = ["a b", "größe", "层", *["a", "a/b"] * (keras.__name__ == "tf_keras")]
    layers = [keras.layers.Dense(4) for _ in names]
    model = chain(keras, (4,), *layers)
    for layer, name in zip(layers, names):
        setattr(layer, "_name" if keras.__name__ == "tf_keras" else "name", name)
    return keras.Model(model.input, model.output)


GRAPHS = [nested, frozen, thawed, called_twice, shared_by_models, namesakes, distributed]
GRAPHS += [shared_model, shared_with_wrappers]
GRAPHS += [many_of_a_kind, lists, dicts, nested_dicts, odd_names]


@pytest.mark.parametrize("make", GRAPHS)
def test_graphs(keras, make, tmp_path):
    agree_in_each_container(keras, make(keras), tmp_path)


@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("float64", 1e-4), ("float16", 1e-2), ("mixed_float16", 1e-2), ("mixed_bfloat16", 5e-2)],
)
def test_policies(keras, policy, tolerance, tmp_path):
    """Keras computes in the policy's type, hence the tolerances."""
    agree_in_each_container(keras, block(keras, dtype=policy), tmp_path, tolerance)


@pytest.mark.parametrize("name", ["model.keras", "model.weights.h5"])
def test_bfloat16_weights(keras3, name, tmp_path):
    model = block(keras3, dtype="bfloat16")
    agree(model, write(model, tmp_path, name), 5e-2)


def test_shared_layer_with_a_namesake_is_refused(keras, tmp_path):
    first, second = (keras.layers.Dense(4, name="d") for _ in "ab")
    model = chain(keras, (4,), *(chain(keras, (4,), dense) for dense in (first, second, second)))
    with pytest.raises(nnconv.ModelError, match="which weights are its own"):
        agree(model, write(model, tmp_path, "model.weights.h5"))


def test_zips_and_folders(keras, tmp_path):
    model = block(keras)
    with zipfile.ZipFile(write(model, tmp_path, "model.keras")) as archive:
        archive.extractall(tmp_path / "folder")
    agree(model, tmp_path / "folder")
    shutil.make_archive(tmp_path / "deflated", "zip", tmp_path / "folder")
    agree(model, tmp_path / "deflated.zip")
    shutil.make_archive(tmp_path / "with_folder", "zip", tmp_path, "folder")
    agree(model, tmp_path / "with_folder.zip")


def test_sharded_weights(keras3, tmp_path):
    model = many_of_a_kind(keras3)
    seed_weights(model)
    model.save_weights(str(tmp_path / "model.weights.json"), max_shard_size=2e-7)
    (tmp_path / "model.json").write_text(model.to_json())
    assert len(list(tmp_path.glob("*.weights.h5"))) > 2
    agree(model, tmp_path / "model.weights.json")
    (tmp_path / "model.json").rename(tmp_path / "config.json")
    agree(model, tmp_path)


def test_content_tells_the_container(keras, tmp_path):
    model = block(keras)
    for saved, names in {"a.h5": ["A.H5", "a.hdf5", "a.keras", "a"], "b.keras": ["b.h5"]}.items():
        source = write(model, tmp_path, saved)
        for name in names:
            agree(model, source := source.rename(tmp_path / name))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_named_architecture_with_other_layer_names(keras2, encoding, tmp_path):
    model = block(keras2)
    model.save_weights(str(tmp_path / "weights.h5"))
    (tmp_path / "net.txt").write_text(block(keras2).to_json(indent=1), encoding, newline="\r\n")
    agree(model, tmp_path / "weights.h5", architecture=tmp_path / "net.txt")


@pytest.mark.parametrize(
    "storage",
    [{}, {"chunks": True}, {"compression": "gzip", "shuffle": True}, {"dtype": ">f4"}],
    ids=str,
)
def test_repacked_datasets_after_a_user_block(keras2, storage, tmp_path):
    model = block(keras2)
    source = write(model, tmp_path, "model.h5")
    with h5py.File(source) as old, h5py.File(tmp_path / "new.h5", "w", userblock_size=512) as new:

        def copy(name, item):
            if isinstance(item, h5py.Dataset):
                new.create_dataset(name, data=np.asarray(item), **storage)
            else:
                new.require_group(name).attrs.update(item.attrs)

        new.attrs.update(old.attrs)
        old.visititems(copy)
    agree(model, tmp_path / "new.h5")


def test_numbers_that_keras_2_13_skips(keras2, tmp_path):
    model = chain(keras2, (4,), *(keras2.layers.Dense(4) for _ in range(3)))
    seed_weights(model)
    with h5py.File(source := write(model, tmp_path, "model.weights.h5"), "a") as file:
        file.move("layers/dense_2", "layers/dense_4")
        file.move("layers/dense_1", "layers/dense_2")
        file.move("layers", "_layer_checkpoint_dependencies")
    agree(model, source)


def test_parts_frozen_by_themselves(keras, tmp_path):
    layers = keras.layers
    norm, both = layers.BatchNormalization(), layers.Bidirectional(layers.SimpleRNN(2))
    cells = [layers.SimpleRNNCell(4), layers.SimpleRNNCell(4)]
    inner = chain(keras, (3, 4), layers.TimeDistributed(norm), layers.BatchNormalization())
    model = chain(keras, (3, 4), inner, layers.RNN(cells, return_sequences=True), both)
    seed_weights(model)
    norm.trainable = both.forward_layer.trainable = cells[0].trainable = False
    agree(model, write(model, tmp_path, "model.h5"))


def test_layers_that_only_a_loss_uses(keras2, tmp_path):
    model = chain(keras2, (4,), keras2.layers.Dense(3))
    model.add_loss(keras2.backend.sum(keras2.layers.Dense(2)(model.output)))
    seed_weights(model)
    agree(model, write(model, tmp_path, "weights.h5"))


def test_quantised_and_unmerged_weights_are_named(keras3, tmp_path):
    model = chain(keras3, (4,), keras3.layers.Dense(3))
    model.layers[1].enable_lora(2)
    seed_weights(model)
    agree(model, write(model, tmp_path, "model.keras"))
    with pytest.raises(nnconv.UnsupportedError, match="LoRA"):
        nnconv.load(write(model, tmp_path, "model.h5"))
    model.quantize("int8")
    with pytest.raises(nnconv.UnsupportedError, match="is quantised"):
        nnconv.load(write(model, tmp_path, "model.keras"))


def test_inflated_copies_are_gone_while_an_error_is_still_held(keras3, tmp_path, monkeypatch):
    with zipfile.ZipFile(write(block(keras3), tmp_path, "model.keras")) as archive:
        archive.extractall(tmp_path / "folder")
    (tmp_path / "folder" / "model.weights.h5").write_text("damaged")
    source = shutil.make_archive(tmp_path / "deflated", "zip", tmp_path / "folder")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    with pytest.raises(nnconv.ModelError) as held:
        nnconv.load(source)
    assert held.value.__traceback__ and not list(scratch.iterdir())
