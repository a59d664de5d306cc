"""A small decoder with a cache, built as exporters write one."""

import numpy as np

from tests.support import onnx_models
from tests.support.onnx_models import ints, weights

VOCABULARY, HEAD = 23, 4
USUAL = ("input_ids", "attention_mask", "position_ids", "past_key_values.0.{}", "present.0.{}")
OTHER = ("words", "seen", "steps", "old_{}", "new_{}")


def decoder(names=USUAL, heads=4, new="S", counts_itself=False, has_zeros=False):
    """With `counts_itself`, it takes its positions from the length of the past, as Whisper does.

    With `has_zeros`, its causal mask starts with a block as long as the past, as in older exports.
    """
    width, past = heads * HEAD, f"float[1,{heads},P,{HEAD}]"
    given = "" if counts_itself else f"int64[1,T] mask, int64[1,{new}] positions,"
    joined = """
        square = Unsqueeze(fresh, last)
        is_before = LessOrEqual(fresh, square)
        corner = Where(is_before, nothing, hidden)
        block_shape = Concat<axis = 0>(count_row, cached_row)
        block = ConstantOfShape(block_shape)
        causal = Concat<axis = 1>(block, corner)"""
    compared = """
        keys = Range(zero, total, one)
        column = Unsqueeze(places, last)
        is_before = LessOrEqual(keys, column)
        causal = Where(is_before, nothing, hidden)"""
    counted = """
        rows = Gather(position_table, places)
        bias = Identity(causal)"""
    fed = """
        numbers = Cast<to = 1>(positions)
        upright = Unsqueeze(numbers, last)
        angles = Mul(upright, frequencies)
        rows = Sin(angles)
        is_seen = Cast<to = 9>(mask)
        padding = Where(is_seen, nothing, hidden)
        bias = Add(causal, padding)"""
    projections = "".join(
        f"""
        {x}_flat = MatMul(x, w{x})
        {x}_split = Reshape({x}_flat, by_head)
        {x} = Transpose<perm = [0, 2, 1, 3]>({x}_split)"""
        for x in "qkv"
    )
    model = onnx_models.model(
        f"""(int64[1,{new}] ids, {given} {past} past_k, {past} past_v) => (logits, all_k, all_v) {{
        cached_row = Shape<start = 2, end = 3>(past_k)
        count_row = Shape<start = 1>(ids)
        cached = Squeeze(cached_row)
        count = Squeeze(count_row)
        total = Add(cached, count)
        fresh = Range(zero, count, one)
        places = Add(fresh, cached)
        {joined if has_zeros else compared}
        {counted if counts_itself else fed}
        embedded = Gather(table, ids)
        x = Add(embedded, rows)
        {projections}
        all_k = Concat<axis = 2>(past_k, k)
        all_v = Concat<axis = 2>(past_v, v)
        turned = Transpose<perm = [0, 1, 3, 2]>(all_k)
        scores = MatMul(q, turned)
        masked = Add(scores, bias)
        shares = Softmax(masked)
        mixed = MatMul(shares, all_v)
        by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
        y = Reshape(by_token, flat)
        logits = MatMul(y, head)
        }}""",
        {f"w{x}": weights(width, width, seed=ord(x)) / 4 for x in "qkv"},
        table=weights(VOCABULARY, width),
        position_table=weights(64, width),
        frequencies=weights(width),
        head=weights(width, VOCABULARY),
        by_head=ints(1, -1, heads, HEAD),
        flat=ints(1, -1, width),
        last=ints(-1),
        zero=np.int64(0),
        one=np.int64(1),
        nothing=np.float32(0),
        hidden=np.float32(-1e4),
    )
    ids, mask, positions, past, present = names
    renames = {"ids": ids, "mask": mask, "positions": positions}
    for short, word in {"k": "key", "v": "value"}.items():
        renames |= {f"past_{short}": past.format(word), f"all_{short}": present.format(word)}
    for end in (*model.graph.input, *model.graph.output):
        end.name = renames.get(end.name, end.name)
    for node in model.graph.node:
        for own in (node.input, node.output):
            own[:] = [renames.get(name, name) for name in own]
    return model


def greedy_tokens(prompt, count, heads=4, counts_itself=False):
    """From onnxruntime, which is given the whole text each time and so uses no cache."""
    session = onnx_models.session_of(decoder(heads=heads, counts_itself=counts_itself))
    tokens, empty = list(prompt), np.zeros((1, heads, 0, HEAD), np.float32)
    for _ in range(count):
        rows = [tokens] if counts_itself else [tokens, [1] * len(tokens), range(len(tokens))]
        arrays = [*(np.array([row], np.int64) for row in rows), empty, empty]
        feeds = {port.name: array for port, array in zip(session.get_inputs(), arrays)}
        tokens.append(int(session.run(None, feeds)[0][0, -1].argmax()))
    return tokens[len(prompt) :]
