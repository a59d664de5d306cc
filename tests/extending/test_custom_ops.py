import numpy as np
import pytest

import nnconv
from nnconv import Trait, ops
from nnconv.testing import check_passes, count_ops
from tests.support.onnx_models import model, weights


def define_scale(fold=lambda x, by: x * by):
    @nnconv.custom_op(
        traits=[Trait.ELEMENTWISE], fold=fold, expand=lambda build, x, by: build.Mul(x, by)
    )
    def Scale(x, *, by: float = 1.0):
        """x * by"""
        return x.type


def negated_weight(size):
    text = f"(float[1,{size}] x) => (y) {{ n = Neg(w) y = Add(x, n) }}"
    return model(text, w=weights(1, size))


def test_a_trait_lets_layout_pass_through():
    define_scale()
    source = model("""(float[1,2,3] x) => (y) {
        a = Transpose<perm=[0,2,1]>(x) y = Neg(a)
    }""")

    @nnconv.rule(ops.Neg)
    def there_and_back(node, build):
        x = build.transpose(node.inputs[0], (0, 2, 1))
        return build.transpose(build.Scale(x, by=-1), (0, 2, 1))

    graph = check_passes(source, [there_and_back, "layout"], "onnx")
    assert count_ops(graph) == {"Scale": 1, "Transpose": 1}


def folded_scale(size):
    def scale_weight(graph):
        (add,) = [node for node in graph if node.op is ops.Add]
        build = nnconv.Rewriter(graph)
        build.update(
            add, [add.inputs[0], build.Scale(np.arange(size, dtype=np.float32)[None], by=-1)]
        )

    return [scale_weight, "fold"]


@pytest.mark.parametrize("size", [4, 5000])
def test_a_fold_computes_constants(size):
    define_scale()
    graph = nnconv.optimize(nnconv.load(negated_weight(size)), folded_scale(size), "onnx")
    assert count_ops(graph) == {"Add": 1}
    assert np.array_equal(graph.outputs[0].producer.inputs[1].const.numpy()[0], -np.arange(size))


@pytest.mark.parametrize("size", [4, 5000])
@pytest.mark.parametrize(
    ("fold", "message"),
    [(lambda x, by: 1 / 0, r"test_custom_ops.py, line"), (lambda x, by: np.ones(2), "the shape")],
)
def test_a_faulty_fold_is_named(tmp_path, size, fold, message):
    define_scale(fold)
    with pytest.raises(nnconv.PassError, match=f"fold of .*Scale.*{message}"):
        nnconv.convert(negated_weight(size), tmp_path / "out.onnx", passes=folded_scale(size))
    assert not list(tmp_path.iterdir())


def test_attributes_are_checked_and_documented(command):
    define_scale()
    wrong = nnconv.rule(ops.Add)(lambda node, build: build.Scale(node.inputs[0], by="much"))
    with pytest.raises(nnconv.PassError, match="Scale's by must be float, not 'much'"):
        nnconv.optimize(nnconv.load(negated_weight(4)), wrong)
    printed = command("ops", "Scale")
    assert all(part in printed for part in ("x * by", "by: float = 1.0", "ELEMENTWISE"))
