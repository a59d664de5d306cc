"""What the page shows and says is what the model and its export hold."""

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.support.onnx_models import model, node, saved, weights
from tests.support.page import (
    download,
    enter,
    expect_edits,
    expect_message,
    field,
    script_of,
    select,
    submit,
)


def test_an_export_gives_its_notes_and_how_to_feed_it(view, tmp_path):
    page = view(saved(node("Conv", [1, 3, 8, 8], 1e6 * weights(4, 3, 3, 3))))
    page.select_option("#target", "ncnn")
    page.check("#fp16")
    download(page, "#export", tmp_path / "out.zip")
    expect_message(page, "Exported source-edited.zip")
    expect_message(page, "exceed float16")
    expect_message(page, "'x0': float32[3, 8, 8] as channels, height, width")


def test_notes_on_the_source_are_shown(view, tmp_path):
    path = saved(node("Relu", [1, 4], name="odd_name"))
    path.write_bytes(path.read_bytes().replace(b"odd_name", b"odd\xffname"))
    page = view(path)
    expect(page.locator("#panel .note")).to_contain_text("not UTF-8")
    download(page, "#export", tmp_path / "out.onnx")
    expect_message(page, "not UTF-8")


def test_the_export_is_what_the_preview_shows(view, tiny, tmp_path):
    def exported_kinds():
        graph = onnx.load(download(page, "#export", tmp_path / "out.onnx")).graph
        return {node.op_type for node in graph.node}

    page = view(tiny)
    norms = page.locator(".node .kind", has_text="BatchNorm")
    page.select_option("#target", "onnx")
    page.click("#preview")
    expect(page.locator("#passes")).to_have_value("default")
    expect(norms).to_have_count(0)
    assert "BatchNormalization" not in exported_kinds()
    page.fill("#passes", "none")
    assert "BatchNormalization" in exported_kinds()
    expect(norms).to_have_count(1)
    enter(page, "Passes", "fuze")
    expect_message(page, "'fuse'")
    expect(page.locator("#passes")).to_have_value("none")


def test_a_preview_follows_the_target(view, tiny):
    page = view(tiny)
    fused = page.locator(".node .kind", has_text="Conv + Relu")
    page.click("#preview")
    expect(fused).to_have_count(1)
    page.select_option("#target", "onnx")
    expect(page.locator("#status")).to_contain_text("for onnx")
    expect(fused).to_have_count(0)


def test_no_old_preview_or_refusal_stays(view, onnx_file, tmp_path):
    page = view(onnx_file("Det"))
    page.click("#preview")
    expect(page.locator("#status")).to_contain_text("for onnx")
    page.select_option("#target", "ncnn")
    expect_message(page, "no preview for ncnn")
    expect(page.locator("#preview")).to_have_attribute("aria-pressed", "false")
    page.click("#export")
    expect_message(page, "Det")
    page.select_option("#target", "onnx")
    download(page, "#export", tmp_path / "out.onnx")
    expect_message(page, "Exported small-edited.onnx")
    expect(page.locator("#message")).not_to_contain_text("Det")


def test_a_whole_float_stays_a_float(view, tmp_path):
    page = view(saved(model("(float[4] x) => (float[4] y) { y = own.Scale<by = 2>(x) }")))
    select(page, "Scale")
    submit(page, "Add an attribute", Name="peak", Value="255.0")
    expect(field(page, "peak")).to_have_value("255.0")
    [layer] = onnx.load(download(page, "#export", tmp_path / "out.onnx")).graph.node
    assert (layer.attribute[1].type, layer.attribute[1].f) == (onnx.AttributeProto.FLOAT, 255)
    assert repr(script_of(page, tmp_path)[0]["value"]) == "255.0"


def test_sizes_are_understood_or_refused(view, onnx_file):
    page = view(onnx_file())
    for text in ("3.0", "2,3"):
        enter(page, "Batch size", text)
        expect_message(page, f"'{text}' is not a size")
    select(page, "x")
    enter(page, "Shape", "[1,3,28,28]")
    expect_edits(page, 1)
    expect(field(page, "Shape")).to_have_value("1, 3, 28, 28")
    enter(page, "Shape", "[1,3,28")
    expect_message(page, "'[1' is not a size")
    expect_edits(page, 1)


def test_no_number_is_cut_short(view):
    kernels = {"a": np.zeros((1536, 1, 3, 3), "f4"), "b": np.zeros((1536,), "f4")}
    text = """(float[1,1536,3,3] x) => (y) {
        c = Conv<group = 1536>(x, a, b)
        y = Sum(c, d, d, d, d, d)
    }"""
    page = view(saved(model(text, kernels, d=np.zeros((1, 1536, 1, 1), "f4"))))
    conv, total = page.locator(".node .weights").all_text_contents()
    assert conv == "1536\xd71\xd73\xd73, 1536"
    assert set(total.split(", ")) == {"1\xd71536\xd71\xd71", "…"}


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**63 - 1, 2**63 - 2], np.int64),
        np.array([-3.4028235e38, 3.4028235e38], np.float32),
        np.array([1.7e308, 1.7e308]),
    ],
    ids=["int64", "float32", "float64"],
)
def test_statistics_of_extremes(view, values):
    page = view(saved(node("Add", (values.dtype, [2]), values)))
    select(page, "Add")
    page.get_by_text("Statistics and values").click()
    expect(page.locator(".figures")).to_contain_text(f"maximum{values.max()!s}")
    expect(page.locator(".figures")).not_to_contain_text("inf")


def test_a_ragged_constant_is_refused(view, onnx_file):
    page = view(onnx_file())
    submit(page, "Add a node", Op="Constant", Name="c", Attributes='{"value": [[1], [2, 3]]}')
    expect_message(page, "lists of equal lengths")
    submit(page, "Add a node", Attributes='{"value": [[1], [2]]}')
    expect_edits(page, 1)
