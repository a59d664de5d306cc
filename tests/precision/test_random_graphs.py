"""Seeded random graphs, on a phone and in the trial."""

import random
from pathlib import Path

import numpy as np
import pytest

import nnconv
from nnconv.formats.interface import Protection
from nnconv.passes.general.legalize import legalize
from nnconv.precision.trial import Trial
from tests.support import onnx_models, random_onnx
from tests.support.phone import error_on_phone, needs_phone, simulate


def cases(seeds):
    """Those that ncnn can run, and whose outputs are finite."""
    found = 0
    for seed in seeds:
        source, options = random_onnx.random_case(seed)
        try:
            report = onnx_models.convert(source, passes=options["passes"], protect="none")
        except nnconv.UnsupportedError:
            continue
        session = onnx_models.session_of(source)
        feeds = onnx_models.random_feeds(session, report, options["sizes"][0])
        if all(y.size and np.isfinite(y).all() for y in session.run(None, feeds)):
            found += 1
            yield source, list(feeds.values()), options["passes"], report
    assert found > len(seeds) / 2


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_they_are_right_on_a_phone(first):
    for source, inputs, passes, _ in cases(range(first, first + 40)):
        assert error_on_phone(source, *inputs, passes=passes, fp16=first > 0)[0] < 0.05


def test_the_trial_follows_every_node():
    for source, _, passes, _ in cases(range(200, 300)):
        graph = nnconv.optimize(nnconv.load(onnx_models.saved(source)), passes)
        legalize(graph)
        assert not Trial(graph, (), ()).unfollowed


def test_any_choice_of_layers_can_be_protected():
    choose = random.Random(0)
    for source, inputs, passes, report in cases(range(300, 360)):
        lines = Path(report.files[0]).read_text().splitlines()[2:]
        names = [line.split()[1] for line in lines]
        chosen = Protection(*(frozenset(choose.choices(names, k=3)) for _ in range(2)))
        assert error_on_phone(source, *inputs, passes=passes, protect=chosen)[0] < 0.05


@needs_phone
def test_the_simulation_gives_the_phones_errors():
    for source, inputs, passes, _ in cases(range(400, 480)):
        real = error_on_phone(source, *inputs, passes=passes, protect="none")[0]
        simulated = error_on_phone(source, *inputs, passes=passes, protect="none", run=simulate)[0]
        assert real / 3 - 2e-3 <= simulated <= 3 * real + 2e-3
