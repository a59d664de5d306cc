import numpy as np
import pytest
from PIL import Image

import nnconv
from nnconv.data import Data, Pixels
from tests.support.onnx_models import node, saved, weights

X = weights(5, 3, 4, 6)


@pytest.fixture(scope="module")
def graph():
    return nnconv.optimize(nnconv.load(saved(node("Conv", [1, 3, 4, 6], weights(2, 3, 1, 1)))))


@pytest.mark.parametrize(
    ("suffix", "save"),
    [
        (".npy", np.save),
        (".npy", lambda path, x: np.save(path, np.asfortranarray(x.astype(">f8")))),
        (".npy", lambda path, x: np.save(path, x[:, None])),
        (".npz", np.savez),
        (".npz", lambda path, x: np.savez_compressed(path, other=x[0], x0=x)),
    ],
)
def test_files_of_many_samples(tmp_path, graph, suffix, save):
    save(path := tmp_path / f"data{suffix}", X)
    samples = Data(path).calibration(graph)
    assert np.array_equal(np.concatenate([each["x0"] for each in samples]), X)


@pytest.mark.parametrize("array", [X[:1], X[0]])
def test_an_array_that_fits_is_one_sample(graph, array):
    assert len(Data(array).samples(graph)) == 1


def test_images_are_prepared(tmp_path, graph):
    Image.new("RGB", (30, 9), (10, 20, 30)).save(tmp_path / "a.png")
    (tmp_path / "notes.txt").write_text("no image")
    (sample,) = Data(tmp_path, Pixels((1, 2, 3), (2,), bgr=True)).samples(graph)
    assert sample["x0"].shape == (1, 3, 4, 6)
    assert sample["x0"][0, :, 0, 0].tolist() == [14.5, 9, 3.5]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (X[:0], r"have \[0\] samples"),
        (0 * X, "is constant"),
        (X[..., :5], "but the array given is"),
        (np.concatenate([X, X * np.inf]), "infinity in sample 5"),
    ],
)
def test_data_that_cannot_calibrate(graph, array, message):
    with pytest.raises(nnconv.OptionError, match=message):
        Data(array).calibration(graph)


def test_unreadable_files(tmp_path, graph):
    with pytest.raises(nnconv.OptionError, match="has no images"):
        Data(tmp_path)
    (tmp_path / "a.jpg").write_text("no image")
    with pytest.raises(nnconv.OptionError, match=r"cannot read the image .*a\.jpg"):
        Data(tmp_path).calibration(graph)
    np.save(path := tmp_path / "cut.npy", X)
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(nnconv.OptionError, match="truncated"):
        Data(path)
