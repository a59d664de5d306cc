"""Any sequence of edits is refused cleanly, or leaves a model that is valid and runs."""

import random
from pathlib import Path

import numpy as np
import onnx
import pytest

import nnconv
from nnconv.edit.session import OPERATIONS
from tests.support.onnx_models import random_feeds, session_of
from tests.support.random_edits import random_edit, source_of


def written(graph, path):
    report = nnconv.convert(graph, path, passes="none")
    return report, Path(path).read_bytes()


def check_sequence(source, seed, path, has_batch):
    """The number of edits that were accepted."""
    rng, graph = random.Random(seed), nnconv.load(source)
    graph = nnconv.apply_edits(graph, [{"op": "batch", "size": 2}] * (seed % 2) * has_batch)
    edits, states = [], [written(graph, path)[1]]
    for _ in range(8):
        edit = random_edit(rng, nnconv.apply_edits(graph, edits), rng.choice(sorted(OPERATIONS)))
        try:
            report, content = written(nnconv.apply_edits(graph, [*edits, edit]), path)
        except (nnconv.EditError, nnconv.UnsupportedError):
            continue
        edits.append(edit)
        states.append(content)
        try:
            onnx.checker.check_model(path, full_check=True)
            session = session_of(path)
            # Made-up free sizes, or numbers that give a shape, may clash with a valid model.
            is_plain = all(
                None not in p.shape and np.dtype(p.dtype).kind == "f" for p in report.inputs
            )
            if is_plain and all(len(p.shape) != 1 for p in report.inputs):
                session.run(None, random_feeds(session, report, {}))
        except Exception as error:
            raise AssertionError(f"seed {seed}, {edits}: {error}") from error
    for count in reversed(range(len(edits))):  # undo
        assert written(nnconv.apply_edits(graph, edits[:count]), path)[1] == states[count]
    return len(edits)


@pytest.mark.parametrize("kind", ["onnx", "branch", "keras"])
def test_random_edits_are_refused_or_valid_and_undo_restores_the_bytes(kind, tmp_path):
    source = source_of(kind, tmp_path)
    has_batch = kind != "branch"  # whose condition is of all samples together
    path = tmp_path / "out.onnx"
    accepted = sum(check_sequence(source, seed, path, has_batch) for seed in range(40))
    assert accepted > 100
