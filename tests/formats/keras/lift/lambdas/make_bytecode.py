"""Writes bytecode.json: the functions below, marshalled by each of the given interpreters.

python make_bytecode.py python2.7 python3.4 ... python3.14
"""

import json
import subprocess
import sys
from pathlib import Path

FUNCTIONS = {
    "rescale": "f = lambda x: x / 127.5 - 1",
    "operators": "f = lambda x: -x * 3 + (+x) ** 2 / (abs(x) + 1000) - 2 ** 40 * 1e-12",
    "compare": "f = lambda x: K.cast(x > 0, 'float32') + 2 * K.cast(x <= 0.5, 'float32')",
    "bare_compare": "f = lambda x: x > 0",
    "slices": "f = lambda x: x[:][0:][:1][0:1][:, 1:, ::2][..., -1, None]",
    "keywords": "f = lambda x: K.mean(x, keepdims=True, axis=1) - tf.math.reduce_max(x, [0, 1, 2])",
    "shapes": "f = lambda x: K.reshape(x, (-1, x.shape[1] * K.int_shape(x)[2] // 2, 9 % 7))",
    "defaults": "f = lambda x, a=2.0, b=3.0: x * a + b * np.pi",
    "closure": "f = (lambda b, a: lambda x, c=4: x * a - b / c)(0.5, 3.0)",
    "builtins": "f = lambda x: sum([x, x]) * len(x.shape) * max(int(2.5), 1) / float(x.shape[1])",
    "dicts": "f = lambda x, k='b': {'a': x, 'b': -x}[k] + {k: x}['b'] * 3",
    "body": """def f(x):
    "A docstring."
    import tensorflow as t
    from keras import backend as B
    a, b = x[:, :2], x[:, 2:]
    a, b = b, a
    c = d = a * 2
    c += b
    _, rows, columns = B.int_shape(x)
    a, b, c = c, a, b
    return t.concat([a, b, c, d], axis=1) / (rows - columns)""",
    "halves": "f = lambda x, n=3: x * (n / 2)",
    "branch": "f = lambda x, up=True: x if up else -x",
    "loop": "f = lambda x: sum([x * n for n in (1, 2)])",
    "guarded": "def f(x):\n    try:\n        return x[9]\n    except Exception:\n        return x",
    "global": "f = lambda x: x * SCALE",
}

DUMP = """
import base64, json, marshal, sys
found = {}
for name, source in json.loads(sys.argv[1]).items():
    scope = {}
    exec(compile(source, "f", "exec"), scope)
    f = scope["f"]
    code = base64.b64encode(marshal.dumps(f.__code__)).decode()
    found[name] = [code, f.__defaults__, [cell.cell_contents for cell in f.__closure__ or ()]]
print(json.dumps({"%d.%d" % sys.version_info[:2]: found}, sort_keys=True))
"""

if __name__ == "__main__":
    dumps = [subprocess.check_output([p, "-c", DUMP, json.dumps(FUNCTIONS)]) for p in sys.argv[1:]]
    lines = [dump.decode().strip()[1:-1] for dump in dumps]
    Path(__file__).with_name("bytecode.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
