"""--plugin snake.py

Converts this custom Keras layer, the activation of many audio models:

    class Snake(keras.layers.Layer):
        def __init__(self, epsilon=1e-9, **kwargs): ...  # get_config stores epsilon

        def build(self, shape):
            self.alpha = self.add_weight(name="alpha", shape=shape[-1:], initializer="ones")

        def call(self, x):
            return x + sin(self.alpha * x) ** 2 / (self.alpha + self.epsilon)
"""

import nnconv


@nnconv.keras_layer("Snake", weights=["alpha"])
def snake(layer, build, x, *, epsilon=1e-9):
    alpha = layer.weight("alpha", x.shape[-1]).numpy()
    wave = build.Sin(build.Mul(x, alpha))
    return build.Add(x, build.Mul(build.Mul(wave, wave), 1 / (alpha + epsilon)))
