"""Damaged, mistaken and hostile files."""

import json
import zipfile

import h5py
import numpy as np
import pytest

import nnconv
from nnconv.formats.frontend import members
from nnconv.limits import MAX_JSON_PARTS
from tests.support.handmade_h5 import layer, write_sequential

KERNEL = "model_weights/dense/dense/kernel:0"
WEIGHTS = {"kernel": np.ones((4, 3), "f"), "bias": np.ones(3, "f")}


def refused(source, message, error=nnconv.NnconvError, **options):
    with pytest.raises(error, match=f"(?s){message}"):
        nnconv.convert(source, source.parent / "out.param", **options)
    assert not list(source.parent.glob("out.*"))


def write_dense(folder, weights=WEIGHTS, **config):
    dense = layer("Dense", "dense", weights, units=3, **config)
    return write_sequential(folder / "model.h5", (4,), [dense])


@pytest.fixture
def unzipped(tmp_path):
    (folder := tmp_path / "unzipped").mkdir()
    with h5py.File(write_dense(tmp_path)) as file:
        (folder / "config.json").write_text(file.attrs["model_config"])
    with h5py.File(folder / "model.weights.h5", "w") as file:
        file.update({f"layers/dense/vars/{i}": w for i, w in enumerate(WEIGHTS.values())})
    return folder


def zipped(folder, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(folder.with_suffix(".keras"), "w", compression) as archive:
        for path in sorted(folder.iterdir()):
            archive.write(path, path.name)
    return folder.with_suffix(".keras")


def test_wrong_missing_and_unread_parts(tmp_path):
    refused(write_dense(tmp_path, WEIGHTS | {"kernel": np.ones((3, 4))}), "'dense'.*kernel.*shape")
    refused(write_dense(tmp_path, {"kernel": WEIGHTS["kernel"]}), "'dense'.*needs 2 weights")
    refused(write_dense(tmp_path, novelty=2), "'dense'.*novelty")


def test_weight_missing_from_an_archive(unzipped):
    with h5py.File(unzipped / "model.weights.h5", "a") as file:
        del file["layers/dense/vars/1"]
    refused(zipped(unzipped), "'dense'.*needs 2 weights")


def test_archive_with_weights_for_more_layers(unzipped):
    with h5py.File(unzipped / "model.weights.h5", "a") as file:
        file["layers/dense_1/vars/0"] = np.ones((3, 3), "f")
    (note,) = nnconv.convert(unzipped, unzipped / "out.param").notes
    assert "layers/dense_1" in note


@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_data_in_other_files_is_not_read(tmp_path, way, user_block):
    other = str(write_dense(tmp_path))
    source = tmp_path / "pointing.h5"
    with h5py.File(other) as old, h5py.File(source, "w", userblock_size=user_block) as file:
        file.attrs.update(old.attrs)
        old.copy("model_weights", file)
        del file[KERNEL]
        if way == "link":
            file[KERNEL] = h5py.ExternalLink(other, KERNEL)
        elif way == "storage":
            file.create_dataset(KERNEL, (4, 3), "f", external=[(other, 0, 48)])
        else:
            layout = h5py.VirtualLayout((4, 3), "f")
            layout[:] = h5py.VirtualSource(other, KERNEL, (4, 3))
            file.create_virtual_dataset(KERNEL, layout)
    refused(source, "not followed")


def test_shards_outside_the_model_are_not_read(unzipped):
    (unzipped / "model.weights.h5").rename(unzipped.parent / "outside.h5")
    index = {"weight_map": {"/layers/dense/vars": "../outside.h5"}}
    (unzipped / "model.weights.json").write_text(json.dumps(index))
    refused(unzipped, "not followed")
    refused(zipped(unzipped), "outside.h5' is missing")
    (unzipped / "model.weights.h5").symlink_to(unzipped.parent / "outside.h5")
    refused(unzipped, "not followed")


def test_zip_members_are_not_extracted(unzipped, tmp_path):
    with zipfile.ZipFile(source := zipped(unzipped), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(str(tmp_path / "escaped"), "text")
    assert nnconv.convert(source, tmp_path / "out.param").outputs[0].shape == [3]
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("share", [0.1, 0.5, 0.99])
def test_truncated_files(unzipped, share):
    for source in zipped(unzipped), unzipped.parent / "model.h5":
        data = source.read_bytes()
        source.write_bytes(data[: int(len(data) * share)])
        refused(source, "truncated or damaged")


def test_decompression_bombs(unzipped, monkeypatch):
    monkeypatch.setattr(members, "FREE_INFLATION", 2**16)
    with (unzipped / "config.json").open("a") as file:
        file.write(" " * 2**22)
    refused(zipped(unzipped, zipfile.ZIP_DEFLATED), "claim to decompress")
    with h5py.File(source := unzipped.parent / "model.h5", "a") as file:
        del file[KERNEL]
        file.create_dataset(KERNEL, (2**14, 2**14), "f", compression="gzip")[0, 0] = 1
    refused(source, "claim to decompress")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\0\0", "TensorFlow Lite"),
        (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "PyTorch"),
    ],
)
def test_other_formats_are_named(tmp_path, content, message):
    (tmp_path / "model.h5").write_bytes(content)
    refused(tmp_path / "model.h5", message)


@pytest.mark.parametrize(
    ("name", "message"), [("saved_model.pb", "SavedModel"), ("data.pkl", "PyTorch")]
)
def test_other_zips_and_folders_are_named(tmp_path, name, message):
    (folder := tmp_path / "model").mkdir()
    (folder / name).touch()
    refused(zipped(folder), message)
    refused(folder, "SavedModel" if message == "SavedModel" else "no model")


def test_pointer_in_a_cloned_folder(unzipped):
    (unzipped / "model.weights.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    refused(unzipped, "model.weights.h5.*git lfs pull")


def test_weights_without_an_architecture(unzipped):
    source = unzipped / "model.weights.h5"
    refused(source, "model.json.*--architecture")
    refused(source, "is not a file", nnconv.OptionError, architecture=unzipped / "absent.json")
    refused(source, "'theano'", nnconv.OptionError, keras_backend="cntk")


def test_no_file_of_the_model_is_overwritten(unzipped):
    weights, config = unzipped / "model.weights.h5", unzipped / "config.json"
    beside, named = unzipped / "model.json", unzipped / "named.param"
    for copy in beside, named:
        copy.write_bytes(config.read_bytes())
    before = {path: path.read_bytes() for path in unzipped.iterdir()}
    for source, target, options in [
        (weights, "out.param", {"report": beside}),
        (weights, named.name, {"architecture": named}),
        (unzipped, "out.param", {"report": config}),
        (unzipped, "out.param", {"report": weights}),
    ]:
        with pytest.raises(nnconv.OutputError):
            nnconv.convert(source, unzipped / target, **options)
    assert {path: path.read_bytes() for path in unzipped.iterdir()} == before


def test_null_is_not_read_as_a_number(tmp_path):
    weights = dict.fromkeys(["gamma", "beta", "moving_mean", "moving_variance"], np.ones(4))
    norm = layer("BatchNormalization", "norm", weights, epsilon=None)
    refused(write_sequential(tmp_path / "model.h5", (4,), [norm]), "'norm'.*malformed")


def test_json_of_too_many_parts(unzipped):
    (unzipped / "config.json").write_text("[" + "{}," * MAX_JSON_PARTS + "0]")
    refused(unzipped, "objects and lists")


def test_unknown_layer_that_hides_weights(tmp_path):
    """Cutting the layer away leaves no other refusal."""
    layers = [layer("Dense", "dense", WEIGHTS, units=3), layer("Novel", "novel")]
    source = write_sequential(tmp_path / "model.h5", (4,), layers[:1], architecture=False)
    start = layer("InputLayer", "x", batch_input_shape=[None, 4])
    entries = [entry for entry, _ in [start, *layers]]
    (tmp_path / "model.json").write_text(json.dumps({"name": "model", "layers": entries}))
    refused(source, "'dense'.*those of an unknown layer", outputs=["dense"])


def test_other_ways_to_hand_over_an_unzipped_model(unzipped, tmp_path):
    with zipfile.ZipFile(source := tmp_path / "windows.zip", "w") as archive:
        for path in unzipped.iterdir():
            archive.write(path, f"model\\{path.name}")
    (unzipped / "metadata.json").write_text("{}")
    for given in source, unzipped / "model.weights.h5":
        assert nnconv.convert(given, tmp_path / "converted.param").outputs[0].shape == [3]
    (unzipped / "model.weights.h5").rename(unzipped / "tf_model.h5")
    refused(unzipped, "folder.*tf_model.h5")


def test_a_changed_weight_in_a_stored_zip(unzipped):
    path, kernel = zipped(unzipped), WEIGHTS["kernel"]
    path.write_bytes(path.read_bytes().replace(kernel.tobytes(), (2 * kernel).tobytes()))
    refused(path, "model.weights.h5 is truncated or damaged")
