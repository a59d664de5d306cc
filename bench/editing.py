"""How soon the page shows a model, and an edit."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

from playwright.sync_api import Browser, sync_playwright

from bench.tables import print_table
from bench.workspace import ensure_models, model_path

FILES = (("DenseNet121", ".h5"), ("DenseNet121", ".onnx"), ("VGG16", ".h5"))
_RENAME = """async (name) => {
  const field = document.querySelector('#panel input'), status = document.querySelector('#status');
  const start = performance.now();
  await new Promise((done) => {
    new MutationObserver(done).observe(status, { childList: true });
    field.value = name;
    field.dispatchEvent(new KeyboardEvent('keydown', { key: 'Enter' }));
  });
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return performance.now() - start;
}"""


def _row(browser: Browser, path: Path, runs: int) -> list[str]:
    page, start = browser.new_page(), perf_counter()
    command = [sys.executable, "-m", "nnconv", "view", "--no-browser", str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            page.goto(server.stdout.readline().strip())
            page.locator("svg .node").first.click()
            opened, edits = perf_counter() - start, []
            for number in range(runs):
                page.wait_for_timeout(500)
                edits.append(page.evaluate(_RENAME, f"name{number}"))
        finally:
            server.terminate()
    return [path.name, f"{opened:.2f}", f"{median(edits):.0f}"]


def run(options: argparse.Namespace) -> bool:
    ensure_models([name for name, _ in FILES])
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        paths = [path for file in FILES if (path := model_path(*file)).exists()]
        rows = [_row(browser, path, options.runs) for path in paths]
    print_table("The page", ["Model", "Start to first click, s", "Rename to paint, ms"], rows)
    return True
