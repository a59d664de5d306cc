from pathlib import Path

import numpy as np
import pytest

import nnconv

DETECTOR = """7767517
4 4
Input data 0 1 data 0=8 1=8 2=3
Convolution c 1 1 data c 0=7 1=1 6=21
BatchNorm b 1 1 c b 0=7
Yolov3DetectionOutput det 1 1 b det 0=2 1=1 2=0.01 3=0.45 -23304=2,3.,4. -23305=1,0.0 -23306=1,32.0
"""


@pytest.fixture
def converted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.param").write_text(DETECTOR)
    arrays = np.random.default_rng(0).uniform(0.2, 1, 21 + 4 * 7).astype(np.float32)
    Path("m.bin").write_bytes(bytes(4) + arrays.tobytes())
    nnconv.convert("m.param", "out.param")
    return Path("out.param")


def test_both_files_run_in_ncnn_and_boxes_may_change_places(converted):
    result = nnconv.verify("m.param", converted)
    assert result.matches and result.reference == "the source, in ncnn"


@pytest.mark.parametrize(("old", "new"), [("2=9.99999978e-03", "2=0.7"), ("0=7 ", "0=7 9=1 ")])
def test_other_boxes_are_a_mismatch(converted, old, new):
    assert old in converted.read_text()
    converted.write_text(converted.read_text().replace(old, new))
    assert not nnconv.verify("m.param", converted).matches


def test_finding_no_box_makes_the_check_weak(converted):
    Path("m.param").write_text(DETECTOR.replace("2=0.01", "2=2.0"))
    nnconv.convert("m.param", converted)
    result = nnconv.verify("m.param", converted)
    assert result.matches and any("the check was weak" in note for note in result.notes)


@pytest.mark.parametrize(
    ("sizes", "last", "reference"),
    [
        ("", "BatchNorm b 1 1 d y 0=4", "the source, in ncnn"),
        ("0=6", "Reduction r 1 1 d y 0=3 1=0 -23303=1,1", "nnconv's unoptimised reading"),
    ],
)
def test_a_source_of_any_rank_and_one_too_old_to_load(tmp_path, sizes, last, reference):
    lines = ["7767517", "3 3", f"Input x 0 1 x {sizes}", "InnerProduct d 1 1 x d 0=4 2=24", last]
    (source := tmp_path / "m.param").write_text("\n".join(lines))
    arrays = np.random.default_rng(0).uniform(0.2, 1, 24 + 16 * ("Batch" in last))
    source.with_suffix(".bin").write_bytes(bytes(4) + arrays.astype(np.float32).tobytes())
    nnconv.convert(source, tmp_path / "out.param")
    result = nnconv.verify(source, tmp_path / "out.param")
    assert result.matches and result.reference.startswith(reference)
