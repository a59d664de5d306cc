"""Uses the page of `nnconv view` as a person would."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
from playwright.sync_api import expect

PATIENCE, _POLL = 20_000, 50
DOWNLOADS = TemporaryDirectory(prefix="nnconv-downloads-")


def visit(page, address):
    page.goto(address)
    expect(page.locator("#status")).to_contain_text("layer")
    return settled(page)


def settled(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    return page


def expect_edits(page, count):
    expect(page.locator("#status")).to_contain_text(f", {count} edit")
    settled(page)


def expect_message(page, text):
    expect(page.locator("#message")).to_contain_text(text)
    settled(page)


def expect_selected(page, name):
    expect(page.locator("#panel h2 + span")).to_have_text(name)
    expect(page.locator(".node.selected")).to_be_in_viewport()


def select(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")


def field(page, label):
    return page.get_by_label(label, exact=True).locator("visible=true")


def enter(page, label, text):
    field(page, label).fill(text)
    field(page, label).press("Enter")


def submit(page, title, **texts):
    form = page.locator("details", has_text=title)
    if form.get_attribute("open") is None:
        form.locator("summary").click()
    for label, text in texts.items():
        form.get_by_label(label, exact=True).fill(text)
    form.get_by_text("Apply").click()


def download(page, button, path):
    """Watches the folder, since Playwright has no event for Firefox's download of a blob."""
    folder = Path(DOWNLOADS.name)
    before = set(folder.iterdir())
    page.click(button)
    for _ in range(PATIENCE // _POLL):
        new = set(folder.iterdir()) - before
        is_done = all(file.suffix not in (".part", ".crdownload") for file in new)
        if len(new) == 1 and is_done and (file := new.pop()).stat().st_size:
            return shutil.copyfile(file, path)
        page.wait_for_timeout(_POLL)
    raise AssertionError(f"nothing was downloaded: {page.text_content('#message')}")


def script_of(page, folder):
    return json.loads(download(page, "#script", folder / "edits.json").read_text())["edits"]


def assert_replays(page, source, folder):
    """The script makes the same ONNX file as Export. Gives its session, and the edits."""
    page.select_option("#target", "onnx")
    exported, replayed = download(page, "#export", folder / "exported.onnx"), folder / "again.onnx"
    edits = script_of(page, folder)
    arguments = ["edit", source, replayed, "--script", folder / "edits.json"]
    subprocess.run([sys.executable, "-m", "nnconv", *arguments], check=True)
    assert exported.read_bytes() == replayed.read_bytes()
    return onnxruntime.InferenceSession(exported), edits
