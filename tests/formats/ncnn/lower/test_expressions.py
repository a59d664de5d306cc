"""Sizes that ncnn works out as it runs."""

import re

import pytest

import nnconv
from tests.support.keras_models import chain, check, save_model


@pytest.mark.parametrize("cropping", [(233, 0), (0, 233), (233, 233)], ids=str)
def test_crop_by_the_number_that_means_unset(keras2, cropping):
    check(chain(keras2, (None, 4), keras2.layers.Cropping1D(cropping)), sizes=[(467,), (500,)])


def test_every_expression_has_the_comma_that_old_runtimes_need(keras2, tmp_path):
    model = chain(keras2, (None, 4), keras2.layers.Cropping1D((1, 233)))
    nnconv.convert(save_model(model, tmp_path / "model.h5"), tmp_path / "model.param")
    expressions = re.findall(r'="(.*?)"', (tmp_path / "model.param").read_text())
    assert len(expressions) == 3
    assert all("," in expression for expression in expressions)
