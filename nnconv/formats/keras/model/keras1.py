"""Rewrites the layers of Keras 1, and the Merge layer that outlived it, in Keras 2's terms."""

from __future__ import annotations

from typing import Any

Config = dict[str, Any]

_KINDS = {
    **{f"Convolution{rank}D": f"Conv{rank}D" for rank in (1, 2, 3)},
    **{f"AtrousConvolution{rank}D": f"Conv{rank}D" for rank in (1, 2)},
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
    "TimeDistributedDense": "Dense",
}
_KEYS = {
    "nb_filter": "filters",
    "filter_length": "kernel_size",
    "subsample": "strides",
    "subsample_length": "strides",
    "stride": "strides",
    "pool_length": "pool_size",
    "atrous_rate": "dilation_rate",
    "border_mode": "padding",
    "bias": "use_bias",
    "inner_activation": "recurrent_activation",
    "dropout_W": "dropout",
    "dropout_U": "recurrent_dropout",
    "input_dtype": "dtype",
    "length": "size",
    "p": "rate",
    "sigma": "stddev",
}
_WINDOW_KEYS = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_NO_EFFECT = ("init", "consume_less", "input_length", "input_dim")
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum"}

TELLTALE_KEYS = frozenset({"init", "nb_filter", "border_mode", "dim_ordering", "input_dtype"})


def modernise(kind: str, old: Config) -> tuple[str, Config]:
    kind = _KINDS.get(kind, kind)
    if kind == "Lambda":
        return kind, {key: value for key, value in old.items() if key != "input_dtype"}
    config = {
        _KEYS.get(key, key): value
        for key, value in old.items()
        if key not in _NO_EFFECT and not key.endswith("_init")
    }
    if ordering := config.pop("dim_ordering", None):
        config["data_format"] = {"th": "channels_first", "tf": "channels_last"}[ordering]
    for keys in _WINDOW_KEYS:
        if keys[0] in config:
            config["kernel_size"] = [config.pop(key) for key in keys]
    if kind == "Embedding":
        config["input_dim"] = old["input_dim"]
        config.pop("dropout", None)
    elif "output_dim" in config:
        config["units"] = config.pop("output_dim")
    if kind == "BatchNormalization" and config.get("mode") == 0:
        del config["mode"]  # the others use the statistics of the input, and are refused
    elif kind == "ZeroPadding2D":
        config["padding"] = _paired(config["padding"])
    elif kind == "Conv2DTranspose" and set(config["strides"]) == {1}:
        config.pop("output_shape", None)  # with a stride it chooses the padding, and is refused
    for key in ("layer", "backward_layer"):
        if (inner := config.get(key)) and inner["class_name"] not in ("Sequential", "Model"):
            inner_kind, inner_config = modernise(inner["class_name"], inner["config"])
            config[key] = {"class_name": inner_kind, "config": inner_config}
    return kind, config


def _paired(padding: Any) -> Any:
    if isinstance(padding, dict):
        padding = [padding.get(f"{side}_pad", 0) for side in ("top", "bottom", "left", "right")]
    return [padding[:2], padding[2:]] if len(padding) == 4 else padding


def modernise_merge(old: Config) -> tuple[str, Config]:
    """A Merge that runs a function of the user's stays one, and is refused."""
    mode, config = old.get("mode"), {"name": old.get("name")}
    if old.get("mode_type", "raw") != "raw":
        return "Merge", old
    if mode == "concat":
        return "Concatenate", config | {"axis": old.get("concat_axis", -1)}
    if mode == "dot":
        return "Dot", config | {"axes": old.get("dot_axes", -1)}
    return (_MERGES[mode], config) if mode in _MERGES else ("Merge", old)
