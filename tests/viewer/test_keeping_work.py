"""The page loses no edit."""

import json
import signal
from urllib.parse import urlsplit

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.support.page import (
    assert_replays,
    download,
    enter,
    expect_edits,
    expect_message,
    field,
    script_of,
    select,
    settled,
    visit,
)


def warns_on_leaving(page):
    return page.evaluate("!dispatchEvent(new Event('beforeunload', { cancelable: true }))")


def rename_input(page, old, new, count):
    select(page, old)
    enter(page, "Name", new)
    expect_edits(page, count)


def stage_kernel(page, folder):
    np.save(folder / "kernel.npy", np.zeros((8, 3), np.float32))
    select(page, "probs/kernel")
    page.get_by_label("Replace from .npy").first.set_input_files(folder / "kernel.npy")
    page.get_by_text("Stage it and go on").click()
    expect_staged(page, 1)


def expect_staged(page, count):
    expect(settled(page).locator("#staged li")).to_have_count(count)


def test_edits_history_and_settings_outlive_the_page(page, serve, tiny, tmp_path):
    address = serve(tiny).address
    rename_input(visit(page, address), "image", "pixels", 1)
    rename_input(page, "pixels", "photo", 2)
    page.click("#undo")
    page.select_option("#target", "barracuda")
    expect_edits(page, 1)
    assert not warns_on_leaving(page)
    page.reload()
    expect_edits(page, 1)
    expect(page.locator("#target")).to_have_value("barracuda")
    page.click("#redo")
    expect_edits(page, 2)
    stage_kernel(page, tmp_path)
    page.goto("about:blank")
    page.go_back()
    expect_edits(page, 2)
    other = page.context.new_page()
    page.close()
    expect_edits(visit(other, address), 2)
    expect_staged(other, 1)


def test_leaving_while_typing_asks_first(view, tiny):
    page = view(tiny)
    field(page, "Batch size").click()
    page.keyboard.type("4")
    assert warns_on_leaving(page)
    page.keyboard.press("Escape")
    assert not warns_on_leaving(page)
    expect_edits(page, 0)


def test_a_second_tab_cannot_export_what_it_does_not_show(page, serve, tiny):
    address = serve(tiny).address
    visit(page, address)
    rename_input(visit(page.context.new_page(), address), "image", "pixels", 1)
    page.bring_to_front()
    page.click("#export")
    expect_message(page, "changed in another tab")
    expect_edits(page, 1)


def test_a_restart_goes_on_where_it_stopped(page, command, tiny, tmp_path):
    first = command(tiny)
    rename_input(visit(page, first.address), "image", "pixels", 1)
    stage_kernel(page, tmp_path)
    first.send_signal(signal.SIGINT)
    *_, option, script = first.communicate()[0].split()
    expect_edits(visit(page, command(tiny, option, script).address), 1)
    expect_staged(page, 1)
    expect(page.locator(".node .name").first).to_have_text("pixels")


def test_scripts_load_and_keep_their_weights(page, command, tiny, tmp_path):
    def write(name, edit):
        (tmp_path / name).write_text(json.dumps({"format_version": 1, "edits": [edit]}))
        return tmp_path / name

    np.save(tmp_path / "bias.npy", np.arange(10, dtype=np.float32))
    by_file = write("a.json", {"op": "set_weight", "name": "probs/bias", "file": "bias.npy"})
    expect_edits(visit(page, command(tiny, "--script", by_file).address), 1)
    (tmp_path / "bias.npy").unlink()
    page.set_input_files("#load", write("b.json", {"op": "batch", "size": 2}))
    expect_edits(page, 2)
    page.set_input_files("#load", by_file)
    expect_message(page, "--script")
    assert len(assert_replays(page, tiny, tmp_path)[1]) == 2


def test_a_staged_edit_stays_until_it_is_taken_back(view, tiny, tmp_path):
    page = view(tiny)
    rename_input(page, "image", "pixels", 1)
    stage_kernel(page, tmp_path)
    steps = [("#preview", 1, 1), ("#preview", 1, 1), ("#undo", 1, 0), ("#redo", 1, 1)]
    for button, edits, staged in [*steps, ("#reset", 0, 1), ("#undo", 1, 1)]:
        page.click(button)
        expect_edits(page, edits)
        expect_staged(page, staged)
    page.get_by_text("Discard staged edits").click()
    expect_staged(page, 0)


@pytest.mark.parametrize("button", ["#export", "#script"])
def test_a_download_says_that_it_lacks_staged_edits(view, tiny, tmp_path, button):
    page = view(tiny)
    stage_kernel(page, tmp_path)
    download(page, button, tmp_path / "file")
    expect_message(page, "does not include 1 staged edit")


@pytest.mark.parametrize("pressed_for", [0, 400])
def test_typing_and_then_clicking_do_both_in_order(view, onnx_file, tmp_path, pressed_for):
    page = view(onnx_file())
    select(page, "conv")
    field(page, "Name").fill("maps")
    page.get_by_text("Add as output").click(delay=pressed_for)
    expect_edits(page, 2)
    field(page, "Name").fill("planes")
    assert [edit["op"] for edit in script_of(page, tmp_path)] == ["rename", "add_output", "rename"]
    field(page, "Name").fill("sheets")
    outputs = onnx.load(download(page, "#export", tmp_path / "out.onnx")).graph.output
    assert [output.name for output in outputs] == ["y", "sheets"]


def test_a_refused_edit_stops_the_click_that_ended_it(view, onnx_file):
    page = view(onnx_file())
    select(page, "conv")
    field(page, "Name").fill("x")
    page.click("#export", delay=400)
    expect_message(page, "'x' is taken")
    expect_message(page, "was not done")


def test_edits_can_be_saved_after_the_server_is_gone(page, command, tiny, tmp_path):
    server = command(tiny)
    rename_input(visit(page, server.address), "image", "pixels", 1)
    server.kill()
    server.wait()
    page.click("#undo")
    expect_message(page, "The server has stopped. Start nnconv view again")
    assert warns_on_leaving(page)
    saved = download(page, "text=Save the edits", tmp_path / "edits.json")
    assert [edit["new"] for edit in json.loads(saved.read_text())["edits"]] == ["pixels"]
    assert not warns_on_leaving(settled(page))


def test_another_model_on_the_same_port(page, command, tiny, onnx_file):
    first = command(tiny)
    visit(page, first.address)
    first.kill()
    first.wait()
    second = command(onnx_file(), "--port", urlsplit(first.address).port)
    page.click("#export")
    expect_message(page, "another run of nnconv view")
    page.evaluate("(address) => { location.href = address; }", second.address)
    expect(page.locator("#file")).to_have_text("small.onnx")
    expect(page.locator(".node .name")).to_have_text(["x", "conv", "last", "y"])
