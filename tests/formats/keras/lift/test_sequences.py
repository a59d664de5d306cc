import numpy as np
import pytest

import nnconv
from tests.support.keras_models import chain, check, save_model, seed_weights
from tests.support.random_sequences import check_case
from tests.support.runtimes import assert_close, run_converted

PADDED = np.array([[0, 3, 0, 1, 4, 0]], np.int32)


@pytest.mark.parametrize("generation", [2, 3])
@pytest.mark.parametrize("seed", range(8))
def test_random_sequence_model(seed, generation):
    assert check_case(seed, generation).startswith("right")


def test_text_model_uses_ncnns_own_layers_at_any_length(keras2):
    layers = keras2.layers
    both = layers.Bidirectional(layers.LSTM(4, return_sequences=True))
    model = chain(keras2, (None,), layers.Embedding(5, 8), both, layers.GRU(3))
    report = check(model, inputs=[PADDED.astype("f")])
    assert [report.layer_counts[kind] for kind in ("Embed", "LSTM", "GRU")] == [1, 1, 1]
    assert (report.inputs[0].dtype, report.inputs[0].shape) == ("int32", [None])


def test_hard_sigmoid_gates_need_a_length(keras2):
    model = chain(keras2, (None, 3), keras2.layers.LSTM(4, recurrent_activation="hard_sigmoid"))
    with pytest.raises(
        nnconv.UnsupportedError, match=r"other activations.*--input-shape \w+=1,N,3"
    ):
        check(model, sizes=[(5,)])
    assert "LSTM" not in check(model, sizes=[(5,)], input_shapes={"": (1, 5, 3)}).layer_counts


def test_sequence_read_backwards_at_a_free_length(keras2):
    layer = keras2.layers.LSTM(4, go_backwards=True, return_sequences=True)
    report = check(chain(keras2, (None, 3), layer), sizes=[(5,), (8,)])
    assert any("20250916" in note for note in report.notes)


def test_unrolling_has_a_limit(keras2, tmp_path):
    model = chain(keras2, (5000, 1), keras2.layers.SimpleRNN(1, "relu"))
    with pytest.raises(nnconv.UnsupportedError, match="5,000 steps; the limit is 2,048"):
        nnconv.convert(save_model(model, tmp_path / "m.h5"), tmp_path / "m.param")


def test_long_unrolling_stores_its_weights_once(keras2):
    model = chain(keras2, (50, 3), keras2.layers.GRU(192, reset_after=False))
    assert check(model).layer_counts["MatMul"] >= 49


def test_unused_mask_costs_nothing(keras2):
    layers = keras2.layers
    model = chain(keras2, (6,), layers.Embedding(5, 4, mask_zero=True), layers.Dense(2))
    assert check(model, inputs=[PADDED]).target_layers == 3


def test_mask_reaches_a_later_layer(keras2):
    layers = keras2.layers
    model = chain(
        keras2,
        (6,),
        layers.Embedding(5, 4, mask_zero=True),
        layers.Dropout(0.5),
        layers.LSTM(3, return_sequences=True),
        layers.TimeDistributed(layers.Dense(2)),
        layers.GRU(2),
    )
    check(model, inputs=[PADDED])


def test_mask_through_a_distributed_model(keras2):
    layers = keras2.layers
    inner = keras2.Sequential([keras2.Input((4,)), layers.Dense(2)])
    embedding = layers.Embedding(5, 4, mask_zero=True)
    model = chain(keras2, (6,), embedding, layers.TimeDistributed(inner), layers.GRU(2))
    check(model, inputs=[PADDED])


def test_time_major(keras2):
    layers = keras2.layers
    both = layers.Bidirectional(layers.GRU(3, time_major=True, return_sequences=True))
    check(chain(keras2, (2, 3), both, layers.LSTM(2, time_major=True), batch_size=5))


def test_distributed_convolutions_over_a_free_length(keras2):
    each = keras2.layers.TimeDistributed
    conv, pool = keras2.layers.Conv2D(4, 3, padding="same"), keras2.layers.MaxPooling2D()
    model = chain(keras2, (None, 6, 6, 3), each(conv), each(pool), each(keras2.layers.Flatten()))
    check(model, sizes=[(1,), (4,)])


def test_conv_lstm_channels_first(keras2):
    layer = keras2.layers.ConvLSTM2D(2, 3, data_format="channels_first", return_sequences=True)
    check(chain(keras2, (3, 2, 5, 6), layer))


def test_stateful_layers_hand_their_state_on(keras2, tmp_path):
    layers = keras2.layers
    both = layers.Bidirectional(layers.GRU(2, stateful=True))
    first = layers.LSTM(4, stateful=True, return_sequences=True)
    model = chain(keras2, (None, 3), first, both, batch_size=1)
    seed_weights(model)
    report = nnconv.convert(save_model(model, tmp_path / "m.h5"), tmp_path / "m.param")
    assert [port.name for port in report.inputs[1:3]] == [f"{first.name}_{s}_in" for s in "hc"]
    states = [np.zeros(port.source_shape) for port in report.inputs[1:]]
    for x in np.random.default_rng(0).normal(size=(3, 1, 2, 3)).astype("f"):
        y, *states = run_converted(report, [x, *states])
        assert_close([y], [model(x)])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_cudnn_layers_match_what_keras_loads_from_them(keras2, tmp_path, kind):
    from tf_keras.src.layers.rnn import cudnn_gru, cudnn_lstm

    cudnn = cudnn_lstm.CuDNNLSTM if kind == "LSTM" else cudnn_gru.CuDNNGRU
    model = chain(keras2, (4, 3), cudnn(5, return_sequences=True))
    seed_weights(model)
    path = save_model(model, tmp_path / "m.h5")
    plain = chain(keras2, (4, 3), getattr(keras2.layers, kind)(5, return_sequences=True))
    plain.load_weights(path)
    x = np.random.default_rng(0).normal(size=(1, 4, 3)).astype("f")
    assert_close(run_converted(nnconv.convert(path, tmp_path / "m.param"), [x]), [plain(x)])


def test_unknown_inner_layer_is_named(keras2):
    class Odd(keras2.layers.Dense):
        pass

    with pytest.raises(nnconv.UnsupportedError, match="in its Odd"):
        check(chain(keras2, (4, 3), keras2.layers.TimeDistributed(Odd(2))))
