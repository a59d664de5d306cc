"""Moving about a graph, reading it, and what a compiler can add."""

import re
import zipfile
from itertools import combinations

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect

import nnconv
from tests.support.onnx_models import model, saved, weights
from tests.support.page import (
    download,
    enter,
    expect_edits,
    expect_message,
    expect_selected,
    field,
    select,
    visit,
)

BRANCHES = """(float[1,4] x) => (y) {
    [stem] s = Relu(x)
    [left] a = Neg(s)
    [right] b = Abs(s)
    [join] y = Add(a, b)
}"""


def chain(names):
    layers = "\n".join(f'["{name}"] t{i + 1} = Relu(t{i})' for i, name in enumerate(names))
    return saved(model(f"(float[1,4] t0) => (t{len(names)}) {{ {layers} }}"))


def boxes_of(page, selector):
    return page.locator(selector).evaluate_all(
        "(all) => all.map((one) => one.getBoundingClientRect().toJSON())"
    )


def overlap(a, b):
    sides = ("left", "right"), ("top", "bottom")
    return all(a[start] < b[end] and b[start] < a[end] for start, end in sides)


def test_a_tensor_leads_to_its_producer_and_readers(view):
    page = view(saved(model(BRANCHES)))
    select(page, "stem")
    expect(page.locator(".edge.selected")).to_have_count(3)
    for name in ("right", "left", "stem", "left", "join"):
        page.locator("#panel").get_by_role("button", name=name, exact=True).click()
        expect_selected(page, name)
    page.get_by_role("button", name="output y").click()
    expect(page.locator(".edge.selected")).to_have_count(1)


def test_the_keyboard_walks_pans_and_zooms(view):
    page = view(saved(model(BRANCHES)))
    for key, name in (("Home", "x"), ("ArrowDown", "stem"), ("End", "y"), ("ArrowUp", "join")):
        page.keyboard.press(key)
        expect_selected(page, name)
    page.keyboard.press("ArrowUp")
    branches = set()
    for key in ("ArrowLeft", "ArrowRight"):
        page.keyboard.press(key)
        branches.add(page.text_content(".node.selected .name"))
    assert branches == {"left", "right"}

    def box_after(key):
        page.keyboard.press(key)
        return boxes_of(page, ".node.selected .head")[0]

    fitted = box_after("0")
    assert box_after("Shift+ArrowDown")["top"] < fitted["top"]
    assert box_after("+")["width"] > fitted["width"] > box_after("0")["width"] - 1
    assert box_after("-")["width"] < fitted["width"]
    for key in ("/", *"stem", "Enter", "Escape", "Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.locator("#panel summary").first).to_be_focused()
    expect_selected(page, "stem")


def test_the_overview_and_search_on_500_layers(view):
    page = view(chain([f"{'gate' if i % 10 == 0 else 'step'}{i}" for i in range(500)]))
    [frame] = boxes_of(page, "#overview")

    def height_of(mark):
        [box] = boxes_of(page, f"#overview .{mark}")
        return (box["top"] + box["height"] / 2 - frame["top"]) / frame["height"]

    assert height_of("view") < 0.1
    page.fill("#search", "  GATE ")
    expect(page.locator("#matches")).to_have_text("50 found")
    assert page.get_attribute("#overview .match", "d").count("M") == 50
    for key, place in (("Enter", 1), ("Enter", 2), ("Shift+Enter", 1), ("Shift+Enter", 50)):
        page.press("#search", key)
        expect(page.locator("#matches")).to_have_text(f"{place} of 50")
    expect_selected(page, "gate490")
    assert height_of("view") > 0.9 and height_of("selected") > 0.9
    page.click("#overview")
    assert 0.45 < height_of("view") < 0.55
    expect(page.locator(".node", has_text="gate250")).to_be_in_viewport()


def test_search_finds_a_fused_layer(view, tiny):
    page = view(tiny)
    page.click("#preview")
    expect(page.locator("#status")).to_contain_text("after the passes")
    select(page, "norm")
    expect_selected(page, "conv")


def test_names_fit_and_keep_what_differs(view):
    pattern = "/backbone/encoder/stages/layers.{}/self_attention/{}/projection/MatMul"
    parts = [(i, role) for i in (1, 11, 12) for role in ("query", "key")]
    page = view(chain([*(pattern.format(*part) for part in parts), "W" * 90, "名" * 90]))
    shown = page.locator(".node .name").all_text_contents()
    for text, (number, role) in zip(shown[1:], parts):
        assert re.search(rf"\.{number}\b.*{role}", text), shown
    for name, box in zip(boxes_of(page, ".node .name"), boxes_of(page, ".node .box")):
        assert name["right"] <= box["right"]


def test_size_formulas_overlap_nothing(view):
    text = """(float[batch_of_images,3,image_height,image_width] x) => (y) {
        p = MaxPool<kernel_shape = [3, 3], strides = [2, 2]>(x)
        a, b, c = Split<axis = 1>(p)
        d = Relu(a)
        e = Neg(b)
        f = Abs(c)
        y = Sum(d, e, f)
    }"""
    page = view(saved(model(text)))
    assert len(boxes_of(page, ".shape")) == 7
    assert not any(overlap(*pair) for pair in combinations(boxes_of(page, ".shape, .head"), 2))
    select(page, "MaxPool")
    expect(page.locator("#panel")).to_contain_text("//2")


def test_the_panel_keeps_its_state_after_an_edit(view, onnx_file):
    page = view(onnx_file())
    select(page, "conv")
    page.get_by_text("Statistics and values").click()
    expect(page.locator(".figures")).to_contain_text("mean")
    enter(page, "strides", "2,2")
    expect_edits(page, 1)
    expect(field(page, "strides")).to_be_focused()
    expect(page.locator(".figures")).to_contain_text("mean")
    field(page, "strides").fill("1,1")
    field(page, "Rename").click()
    page.keyboard.press("End")
    page.keyboard.type("eight", delay=30)
    expect_edits(page, 2)
    expect(field(page, "Rename")).to_have_value("weight")
    expect(field(page, "Rename")).to_be_focused()


def test_ncnn_parameters_are_named_fields(view, onnx_file, tmp_path):
    nnconv.convert(onnx_file(), tmp_path / "small.param", passes="none")
    page = view(tmp_path / "small.param")
    select(page, "conv")
    expect(field(page, "num_output")).to_have_value("4")
    page.get_by_text("Other settings").click()
    enter(page, "pad_value", "2.0")
    enter(page, "stride_w", "2")
    expect_edits(page, 2)
    with zipfile.ZipFile(download(page, "#export", tmp_path / "out.zip")) as archive:
        archive.extractall(tmp_path)
    [conv] = [n for n in nnconv.load(tmp_path / "small-edited.param") if n.name == "conv"]
    assert conv.attrs["params"][3] == 2


def test_a_subgraph_is_drawn(view):
    text = """(bool c, float[4] x) => (float[4] y) {
        [choice] y = If(c) <
            then_branch = a () => (float[4] z) {
                k = Constant<value = float {2.0}>()
                [first] h = Mul(x, k)
                [second] z = Exp(h)
            },
            else_branch = b () => (float[4] z) { z = Abs(x) }
        >
    }"""
    page = view(saved(model(text)))
    select(page, "choice")
    expect(page.locator("#panel")).not_to_contain_text("op_type")
    page.get_by_text("Open its 2 layers").click()
    expect(page.locator(".node .name")).to_have_text(["x", "first", "second", "z"])
    select(page, "second")
    expect(page.locator("#panel input")).to_have_count(0)
    page.locator("#trail").get_by_text("source.onnx").click()
    expect_selected(page, "choice")


def test_a_weight_is_replaced_at_once_and_listed_in_words(view, onnx_file, tmp_path):
    np.save(tmp_path / "w.npy", np.ones((4, 3, 3, 3), np.float32))
    page = view(onnx_file())
    select(page, "conv")
    expect(page.get_by_text("Replace from .npy")).to_be_in_viewport()
    page.get_by_label("Replace from .npy").set_input_files(tmp_path / "w.npy")
    expect_edits(page, 1)
    page.press("#graph", "Escape")
    size = (tmp_path / "w.npy").stat().st_size
    listed = f"set_weight: name w, from a .npy file of {size} bytes"
    expect(page.locator("#panel li")).to_have_text(listed)


@pytest.mark.parametrize("is_preview", [False, True])
def test_layers_are_coloured_by_cost(view, is_preview):
    text = "(float[N,10,8] x) => (y) { a = MatMul(x, u) b = Relu(a) y = MatMul(b, v) }"
    page = view(saved(model(text, u=weights(8, 30), v=weights(30, 2))))
    if is_preview:
        page.click("#preview")
        expect(page.locator("#status")).to_contain_text("after the passes")
    page.select_option("#colour", "cost")
    expect(page.locator(".badge")).to_have_text(["2.4 k · 80%", "600 · 20%"])
    fills = page.locator(".head").evaluate_all("(all) => all.map((e) => getComputedStyle(e).fill)")
    assert len(set(fills)) == 3
    page.select_option("#colour", "bytes")
    sizes = ["1.08 kB", "248 B"] if is_preview else ["960 B", "240 B"]  # the passes add biases
    expect(page.locator(".badge")).to_contain_text(sizes)


def test_verify_shows_each_layers_error(view, tiny):
    page = view(tiny)
    page.click("#verify")
    expect_message(page, "The export matches")
    expect(page.locator(".badge")).to_have_count(6)
    errors = [float(text.split()[1]) for text in page.locator(".badge").all_text_contents()]
    assert 0 < max(errors) < 1e-3
    page.check("#fp16")
    expect(page.locator(".badge")).to_have_count(0)


def test_verify_leads_to_the_layer_that_diverges(page, command, onnx_file):
    visit(page, command(onnx_file(), "--tolerance", "1e-6").address)
    page.select_option("#target", "ncnn")
    page.check("#fp16")
    page.click("#verify")
    expect_message(page, "does NOT match")
    page.get_by_text("Go to the first layer that diverges").click()
    expect_selected(page, "conv")


def test_the_command_takes_options_for_reading(page, command, tiny, tmp_path):
    free = saved(model("(float[1,3,H,W] x) => (y) { y = Relu(x) }"))
    visit(page, command(free, "--input-shape", "x=1,3,20,24").address)
    expect(page.locator(".shape")).to_have_text(["1\xd73\xd720\xd724"] * 2)
    with h5py.File(tiny) as whole, h5py.File(tmp_path / "weights.h5", "w") as bare:
        (tmp_path / "model.json").write_text(whole.attrs["model_config"])
        bare.attrs.update(whole["model_weights"].attrs)
        for name, group in whole["model_weights"].items():
            whole.copy(group, bare, name)
    server = command(tmp_path / "weights.h5", "--architecture", tmp_path / "model.json")
    expect(visit(page, server.address).locator("#status")).to_contain_text("6 layers")


def test_a_narrow_window_shows_everything(view, tiny):
    page = view(tiny)
    page.set_viewport_size({"width": 420, "height": 760})
    select(page, "probs")
    expect_selected(page, "probs")
    for selector in ("#export", "#undo", "#search", "#colour", "#panel h2"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= 420
