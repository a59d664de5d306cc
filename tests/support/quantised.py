"""A small network, and onnxruntime's own quantiser."""

from onnxruntime import quantization as ort
from onnxruntime.quantization import QuantType

from tests.support.onnx_models import ints, model, saved, weights

PHOTOS = weights(16, 1, 8, 12, 12) / 2 + weights(16, 1, 8, 1, 1)  # whose means differ too
U8, S8 = QuantType.QUInt8, QuantType.QInt8


def network():
    return model(
        """(float[1,8,12,12] x) => (y) {
        a = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(a)
        p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)
        c = Conv(p, w2)  l = LeakyRelu<alpha=0.2>(c)  s = Add(l, p)  g = Sigmoid(s)  m = Mul(s, g)
        j = Concat<axis=1>(m, p)  v = AveragePool<kernel_shape=[2,2]>(j)
        o = GlobalAveragePool(v)  f = Reshape(o, flat)
        d = Gemm<transB=1>(f, w3, b3)  y = MatMul(d, w4) }""",
        w1=weights(16, 8, 3, 3) / 8,
        b1=weights(16),
        w2=weights(16, 16, 1, 1) / 4,
        w3=weights(24, 32) / 6,
        b3=weights(24),
        w4=weights(24, 10) / 5,
        flat=ints(1, 32),
    )


class Photos(ort.CalibrationDataReader):
    def __init__(self):
        self.left = iter(PHOTOS)

    def get_next(self):
        return next(({"x": x} for x in self.left), None)


def static(form, activations=U8, **options):
    source = saved(network())
    path = source.with_name("quantised.onnx")
    ort.quantize_static(
        source, path, Photos(), form, activation_type=activations, reduce_range=True, **options
    )
    return path


def dynamic(built, **options):
    source = saved(built)
    ort.quantize_dynamic(source, source.with_name("quantised.onnx"), **options)
    return source.with_name("quantised.onnx")
