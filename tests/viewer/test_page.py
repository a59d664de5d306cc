"""Edits on the page, and what it exports."""

import numpy as np
from playwright.sync_api import expect

from tests.support.onnx_models import node, saved
from tests.support.page import (
    assert_replays,
    enter,
    expect_edits,
    script_of,
    select,
    submit,
)


def test_edit_undo_export_and_replay(view, onnx_file, tmp_path):
    source = onnx_file()
    page = view(source)
    enter(page, "Batch size", "4")
    expect_edits(page, 1)
    select(page, "conv")
    enter(page, "strides", "2,2")
    expect_edits(page, 2)
    expect(page.locator("#panel")).to_contain_text("\N{MULTIPLICATION SIGN}".join("4433"))
    select(page, "last")
    page.get_by_text("Delete and bridge").click()
    expect(page.locator(".node")).to_have_count(3)
    for button, count in (("#undo", 2), ("#undo", 1), ("#redo", 2), ("#reset", 0), ("#undo", 2)):
        page.click(button)
        expect_edits(page, count)
    expect(page.locator(".node")).to_have_count(4)
    session, edits = assert_replays(page, source, tmp_path)
    assert [edit["op"] for edit in edits] == ["batch", "set_attribute"]
    assert session.run(None, {"x": np.ones((4, 3, 8, 8), np.float32)})[0].shape == (4, 4, 3, 3)


def test_a_staged_group_changes_the_class_count(view, tiny, tmp_path):
    np.save(tmp_path / "kernel.npy", np.zeros((8, 3), np.float32))
    page = view(tiny)
    select(page, "probs/kernel")
    enter(page, "units", "3")
    page.get_by_text("Stage it and go on").click()
    kernel, bias = (page.locator(".card", has_text=role) for role in ("kernel", "bias"))
    expect(page.locator("#staged")).to_contain_text("1 staged")
    kernel.get_by_label("Replace from .npy").set_input_files(tmp_path / "kernel.npy")
    page.get_by_text("Stage it and go on").click()
    expect(page.locator("#staged")).to_contain_text("2 staged")
    expect_edits(page, 0)
    bias.get_by_text("Statistics and values").click()
    bias.get_by_label("Values").fill("0, 1, 2")
    page.keyboard.press("Enter")
    expect_edits(page, 3)
    session, _ = assert_replays(page, tiny, tmp_path)
    [probs] = session.run(None, {"image": np.ones((1, 32, 32, 3), np.float32)})
    np.testing.assert_allclose(probs[0], np.exp([0, 1, 2]) / np.exp([0, 1, 2]).sum(), rtol=1e-5)
    page.click("#undo")
    expect_edits(page, 0)
    expect(page.locator("#staged")).to_contain_text("2 staged")


def test_a_refusal_changes_nothing(view, tiny, tmp_path):
    page = view(tiny)
    select(page, "relu")
    enter(page, "input 0", "nrom")
    expect(page.locator("#message")).to_contain_text("'norm'")
    expect(page.get_by_label("input 0")).to_have_value("norm")
    expect(page.locator("#undo")).to_be_disabled()
    assert script_of(page, tmp_path) == []


def test_large_integers_keep_their_digits(view, onnx_file, tmp_path):
    page = view(onnx_file())
    submit(page, "Add a weight", Name="end", Values=f"[{2**63 - 1}]", Type="int64")
    expect_edits(page, 1)
    [edit] = script_of(page, tmp_path)
    assert edit["values"] == [2**63 - 1]


def test_an_edit_never_writes_a_rounded_attribute(view, tmp_path):
    large = 2**53 + 1
    page = view(saved(node("Slice", (4, 4), starts=[0, 0], ends=[2, large], opset=9)))
    select(page, "Slice")
    enter(page, "ends", page.get_by_label("ends", exact=True).input_value().replace("[2,", "[3,"))
    expect_edits(page, 1)
    [edit] = script_of(page, tmp_path)
    assert edit["value"] == [3, large]


def test_search_and_preview(view, tiny):
    page = view(tiny)
    select(page, "batchnorm")
    expect(page.locator("#matches")).to_have_text("1 of 1")
    expect(page.locator(".node.match.selected .name")).to_have_text("norm")
    page.click("#preview")
    expect(page.locator("#status")).to_contain_text("after the passes")
    expect(page.locator("#matches")).to_have_text("0 found")
    expect(page.locator(".node.selected .name")).to_have_text("conv")
    expect(page.locator("#panel input")).to_have_count(0)
    page.click("#preview")
    expect(page.locator("#matches")).to_have_text("1 found")


def test_blockers_are_marked_and_markup_is_text(view, onnx_file):
    name = "<img src=x><b>bold</b>"
    page = view(onnx_file("Det", name))
    page.select_option("#target", "ncnn")
    expect(page.locator(".node.blocked .name")).to_have_text(name)
    expect(page.locator("#panel .blocker")).to_contain_text(name)
    page.locator(".node.blocked").click()
    expect(page.locator("#panel")).to_contain_text(name)
    page.click("#export")
    expect(page.locator("#message")).to_contain_text(name)
    expect(page.locator("img, b")).to_have_count(0)
    page.select_option("#target", "onnx")
    expect(page.locator(".node.blocked")).to_have_count(0)
