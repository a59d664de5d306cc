import json
import zipfile

import h5py
import onnx
import pytest

import nnconv
from nnconv.formats.keras.run.safety import keras_hazard
from tests.support.handmade_h5 import write_classifier
from tests.support.onnx_models import model

FOREIGN = {"module": "my_package", "class_name": "Zeros", "config": {}}
ENTRIES = {
    "lambda": {"class_name": "Lambda", "config": {}},
    "bytecode": {"class_name": "__lambda__", "config": {}},
    "nested": {"class_name": "Functional", "config": {"layers": [FOREIGN]}},
    "initializer": {"class_name": "Dense", "config": {"kernel_initializer": FOREIGN}},
    "utility": {"module": "keras.utils", "class_name": "function", "config": "get_file"},
    "function": {"class_name": "TFOpLambda", "config": {"function": "io.read_file"}},
    "node": {"class_name": "TensorFlowOpLayer", "config": {}},
    "custom": {"class_name": "MyLayer", "config": {}},
    "registered": {"class_name": "Dense", "registered_name": "my>Dense", "config": {}},
}


def with_config(path, **more):
    with h5py.File(write_classifier(path), "r+") as file:
        file.attrs["model_config"] = json.dumps(json.loads(file.attrs["model_config"]) | more)
    return path


def test_built_in_layers_are_harmless(tmp_path):
    entry = {"class_name": "TFOpLambda", "config": {"function": "math.reduce_mean"}}
    assert keras_hazard(with_config(tmp_path / "m.h5", extra=entry)) is None


@pytest.mark.parametrize("name", ENTRIES)
def test_anything_else_is_a_hazard_wherever_it_stands(tmp_path, name):
    assert "could run code" in keras_hazard(with_config(tmp_path / "m.h5", extra=ENTRIES[name]))


def test_the_models_own_module_counts(tmp_path):
    assert "my_package" in keras_hazard(with_config(tmp_path / "m.h5", module="my_package"))


def test_a_file_of_two_formats_is_a_hazard(tmp_path):
    with zipfile.ZipFile(path := write_classifier(tmp_path / "m.h5"), "a") as archive:
        archive.writestr("config.json", "{}")
    assert "not a plain" in keras_hazard(path)


def test_external_data_that_no_layer_uses_must_stay_in_the_folder(tmp_path):
    built = model("(float[1,4] x) => (y) { y = Relu(x) }")
    onnx.save(built, plain := tmp_path / "plain.onnx")
    tensor = built.training_info.add().initialization.initializer.add(name="w", data_type=1)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="../outside.bin")
    (odd := tmp_path / "odd.onnx").write_bytes(built.SerializeToString())
    for pair in ((odd, plain), (plain, odd)):
        with pytest.raises(nnconv.ModelError, match=r"odd\.onnx.*outside the model's folder"):
            nnconv.verify(*pair)
