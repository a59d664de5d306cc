"""Runs the command on files that exceed each limit, and prints what the refusal costs.

python -m tests.fuzz.past_limits [WORD...]      # all cases, or those with these words in their name
"""

import json
import multiprocessing
import os
import resource
import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

MANY = 1_100_000


def _file(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def _nested(depth):
    return "[" * depth + "]" * depth


def _onnx(folder, text, **weights):
    from tests.support.onnx_models import onnx

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "f": 1]> g {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(v, k) for k, v in weights.items())
    return _file(folder / "a.onnx", model.SerializeToString())


def _functions(folder, depth, calls):
    head = '<domain: "f", opset_import: ["": 17, "f": 1]>'
    text = f"(float[1,4] x) => (float[1,4] y) {{ y = f.F{depth}(x) }}"
    text += f" {head} F0 (a) => (c) {{ c = Neg(a) }}"
    for level in range(depth):
        second = f"f.F{level}" if calls == 2 else "Neg"
        text += f" {head} F{level + 1} (a) => (c) {{ b = f.F{level}(a) c = {second}(b) }}"
    return _onnx(folder, text)


def _loops(folder, depth, trips):
    body = "t0 = Neg(s0)"
    for n in range(depth):
        body = f"""t{n + 1} = Loop(n, , s{n + 1}) <body = b (int64 i{n}, bool c{n}, float[1,4] s{n})
            => (bool d{n}, float[1,4] t{n}) {{ d{n} = Identity(c{n}) {body} }}>"""
    ends = f"(float[1,4] s{depth}) => (float[1,4] t{depth}) <int64 n = {{{trips}}}>"
    return _onnx(folder, f"{ends} {{ {body} }}")


def _rnns(folder, count, length):
    import numpy as np

    steps = [f"y{n}, h{n} = RNN(x{n}, w, w) x{n + 1} = Squeeze(y{n}, a)" for n in range(count)]
    body = " ".join(steps).replace("RNN", "RNN<hidden_size = 2>")
    ends = f"(float[{length},1,2] x0) => (float[{length},1,2] x{count})"
    return _onnx(folder, f"{ends} {{ {body} }}", w=np.ones((1, 2, 2), "f"), a=np.int64([1]))


def _h5(folder, layers, shape=(4,), change=lambda file: None):
    from tests.support.handmade_h5 import h5py, write_sequential

    with h5py.File(write_sequential(folder / "a.h5", shape, layers), "r+") as file:
        change(file)
    return folder / "a.h5"


def _h5_config(folder, layers):
    first = '{"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [null, 4]}}'
    text = _sequential("model", f"{first}, {layers}")
    return _h5(folder, [], change=lambda file: file.attrs.update(model_config=text))


def _sequential(name, layers):
    return f'{{"class_name": "Sequential", "config": {{"name": "{name}", "layers": [{layers}]}}}}'


def _relu(name, more=""):
    return f'{{"class_name": "ReLU", "config": {{"name": "{name}"{more}}}}}'


def _dense(folder, side, is_written=False):
    from tests.support.handmade_h5 import layer

    def declare(file):
        del file[name := "model_weights/d/d/kernel:0"]
        kernel = file.create_dataset(name, (side, side), "f4", chunks=(1, side), compression="gzip")
        if is_written:
            kernel[0] = 0
            for row in range(1, side):
                kernel.id.write_direct_chunk((row, 0), kernel.id.read_direct_chunk((0, 0))[1])

    dense = layer("Dense", "d", {"kernel": [[1]]}, units=side, use_bias=False)
    return _h5(folder, [dense], (side,), declare)


def _archive(folder, config):
    with zipfile.ZipFile(folder / "a.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", config)
        archive.writestr("metadata.json", '{"keras_version": "3.0.0"}')
        archive.writestr("model.weights.h5", _h5(folder, []).read_bytes())
    return folder / "a.keras"


def _param(folder, lines):
    _file(folder / "a.bin", b"")
    lines = ["Input x0 0 1 x0 0=4", *lines]
    return _file(folder / "a.param", "\n".join(["7767517", f"{len(lines)} {len(lines)}", *lines]))


def _espresso(folder, count=1, kind="copy", net_file=None, **keys):
    from tests.support.espresso_files import Net

    net, x = Net(x=(1, 4, 1, 1)), "x"
    net.blob([1])
    for _ in range(count):
        x = net.add(kind, x, (1, 4, 1, 1), **keys)
    net.write(folder)
    if net_file:
        _file(folder / "model.espresso.net", net_file)
    return folder


def _barracuda(folder, layers):
    from tests.support.barracuda_files import pack

    return _file(folder / "a.nn", pack(layers, {"x0": (1, 1, 1, 4)}, [layers[-1]["name"]]))


def _cases():
    """Each name starts with the limit that is passed, and ends with the target."""
    import lzfse

    from tests.support.barracuda_files import layer as nn_layer
    from tests.support.handmade_h5 import layer

    def keras_models(folder):
        text = _relu("r")
        for level in range(100):
            text = _sequential(f"m{level}", text)
        return _h5_config(folder, text)

    def keras_wrappers(folder):
        text = _relu("r")
        for level in range(200):
            config = f'{{"name": "t{level}", "layer": {text}}}'
            text = f'{{"class_name": "TimeDistributed", "config": {config}}}'
        return _h5_config(folder, text)

    def pbze(size, text, blocks):
        packed = lzfse.compress(text * 2**12)[:-4] * blocks + b"bvx$"
        packed = b"bvx-" + struct.pack("<I", 1) + b"[" + packed
        return b"pbze" + struct.pack(">QQQ", 0, size + 1, len(packed)) + packed

    def chain(text):
        return [text.format(n, n + 1) for n in range(MANY)]

    cell = {"kernel": [[1]], "recurrent_kernel": [[1]], "bias": [1]}
    rnn = layer("SimpleRNN", "r", cell, units=1, activation="relu")
    ends = f"(float[1,4] x0) => (float[1,4] x{MANY})"
    return {
        "nodes onnx .param": lambda f: _onnx(
            f, f"{ends} {{ {' '.join(chain('x{1} = Neg(x{0})'))} }}"
        ),
        "nodes keras .param": lambda f: _h5_config(f, ",".join(map(_relu, range(MANY)))),
        "nodes ncnn .param": lambda f: _param(f, chain("TanH x{1} 1 1 x{0} x{1}")),
        "nodes espresso .param": lambda f: _espresso(f, MANY),
        "nodes barracuda .param": lambda f: _barracuda(
            f, [nn_layer(0, f"x{n}", f"x{n + 1}") for n in range(MANY)]
        ),
        "nodes onnx-functions .param": lambda f: _functions(f, 30, 2),
        "nodes onnx-loops .param": lambda f: _loops(f, 3, 2000),
        "nodes onnx-recurrences .nn": lambda f: _rnns(f, 200, 2000),
        "nesting onnx-functions .param": lambda f: _functions(f, 2000, 1),
        "nesting keras-models .param": keras_models,
        "nesting keras-wrappers .param": keras_wrappers,
        "nesting keras-json .param": lambda f: _h5_config(f, _nested(10**6)),
        "nesting keras-option .param": lambda f: _h5_config(
            f, _relu("r", f', "max_value": {_nested(900)}')
        ),
        "nesting keras-archive .param": lambda f: _archive(f, _nested(10**6)),
        "nesting espresso-json .param": lambda f: _espresso(f, net_file=_nested(10**6)),
        "nesting espresso-key .param": lambda f: _espresso(
            f, kind="flatten", mode=json.loads(_nested(900))
        ),
        "unrolling onnx-loop .param": lambda f: _loops(f, 1, 10**9),
        "unrolling onnx-recurrence .nn": lambda f: _rnns(f, 1, 10**6),
        "unrolling keras .param": lambda f: _h5(f, [rnn], (10**6, 1)),
        "size onnx-input .onnx": lambda f: _onnx(
            f, "(float[4000000,4000000] x) => (float[N,M] y) { y = Neg(x) }"
        ),
        "size keras-weight .param": lambda f: _dense(f, 2**17),
        "size keras-unwritten .param": lambda f: _dense(f, 2**15),
        "size ncnn .param": lambda f: _param(
            f, ["InnerProduct y 1 1 x0 y 0=500000000 2=2000000000"]
        ),
        "size espresso .param": lambda f: _espresso(
            f, kind="inner_product", nB=4, nC=2**40, blob_weights=1
        ),
        "size barracuda .param": lambda f: _barracuda(f, [nn_layer(212, "x0", pool=[2**30] * 4)]),
        "inflation keras-weight .param": lambda f: _dense(f, 2**14, is_written=True),
        "inflation keras-archive .param": lambda f: _archive(f, b" " * 2**29),
        "inflation keras-config .param": lambda f: _archive(f, b"[" + b"{}," * 2**26 + b"0]"),
        "inflation espresso .param": lambda f: _espresso(f, net_file=pbze(2**29, b"  ", 2**16)),
        "inflation espresso-understated .param": lambda f: _espresso(
            f, net_file=pbze(2**20, b"  ", 2**16)
        ),
        "inflation espresso-json .param": lambda f: _espresso(
            f, net_file=pbze(3 * 2**22, b"{},", 2**10)
        ),
    }


def _cap():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30, 2**30))


def _written(write, scratch):
    """In a process of its own, so that the command does not inherit its peak memory."""
    (folder := scratch / "model").mkdir()
    note = scratch / "source"
    processes = multiprocessing.get_context("fork")
    writer = processes.Process(target=lambda: note.write_text(str(write(folder))))
    writer.start()
    writer.join()
    return note.read_text()


def main():
    for name, write in _cases().items():
        if not set(sys.argv[1:]) <= set(words := name.split()):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            source, target = _written(write, Path(scratch)), f"{scratch}/out{words[-1]}"
            command = [sys.executable, "-m", "nnconv", "-q", source, target]
            run = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=_cap)
            said = run.stderr.read().strip().replace(f"{source}: ", "")
            _, status, used = os.wait4(run.pid, 0)
        cost = f"{used.ru_utime + used.ru_stime:4.1f} s {used.ru_maxrss >> 10:4} MiB"
        print(f"{name:38} exit {os.waitstatus_to_exitcode(status):2} {cost} {said[:120]!r}")


if __name__ == "__main__":
    main()
