"""The parts of a decoder's snippet that are the same for every runtime.

A runtime adds `step`, which runs the model once and moves the cache on.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from nnconv.formats.backend.snippets import filling, python_array, remark

if TYPE_CHECKING:
    from nnconv.api.report import PortReport, Report


class Row(NamedTuple):
    """An input that is made anew for each step."""

    port: PortReport
    python: str
    cpp: str


class Loop(NamedTuple):
    rows: list[Row]
    pasts: list[PortReport]
    presents: list[str]
    """One for each past."""
    others: list[PortReport]
    """Inputs that stay as they are, such as an encoder's result."""
    logits: PortReport
    takes_one_token: bool


def generation_loop(report: Report) -> Loop | None:
    decoder = report.decoder
    if decoder is None or decoder.tokens is None or decoder.logits is None:
        return None
    inputs = {port.name: port for port in report.inputs}
    tokens = inputs.pop(decoder.tokens)
    rows = [Row(tokens, "tokens[cached:end]", "Ids(tokens.begin() + cached, tokens.begin() + end)")]
    if decoder.mask:
        rows.append(Row(inputs.pop(decoder.mask), "[1] * end", "Ids(end, 1)"))
    for name in decoder.positions:
        rows.append(Row(inputs.pop(name), "range(cached, end)", "range(cached, end)"))
    pasts = [inputs.pop(name) for name in report.states.values()]
    logits = next(port for port in report.outputs if port.name == decoder.logits)
    takes_one_token = (tokens.shape or [None])[-1] == 1
    return Loop(rows, pasts, list(report.states), list(inputs.values()), logits, takes_one_token)


def python_generation(report: Report, loop: Loop, empty: str | None = None) -> Iterator[str]:
    """`empty` stands for a past with no entries, where an array cannot."""
    yield "# Each input of the cache, the output that it takes next, and its first value."
    yield "STATES = ["
    for past, present in zip(loop.pasts, loop.presents):
        first = empty if empty and past.grows is not None else python_array(past, 0)
        yield f"    ({past.name!a}, {present!a}, {first}),"
    yield f"""\
]


def generate(prompt, others, count=32, stop=()):
    \"\"\"Yield up to `count` greedy tokens, and end after one that is in `stop`.\"\"\"
    tokens, cached = list(prompt), 0
    cache = {{past: first for past, _, first in STATES}}
    while len(tokens) < len(prompt) + count:
        end = {"cached + 1" if loop.takes_one_token else "len(tokens)"}
        inputs = {{"""
    for port, values, _ in loop.rows:
        row = f"[{values}]" if len(port.shape or ()) == 2 else values
        yield f"            {port.name!a}: np.array({row}, {port.dtype!a}),"
    yield """\
        }
        logits, cache = step(inputs | others, cache)
        cached = end
        if cached == len(tokens):
            tokens.append(int(logits.reshape(-1, logits.shape[-1])[-1].argmax()))
            yield tokens[-1]
            if tokens[-1] in stop:
                return


if __name__ == "__main__":
    prompt = [int(word) for word in sys.argv[1:]] or [0]  # ids from the model's tokenizer"""
    if loop.others:
        yield "    others = {  # put your data here, with these element types"
        for port in loop.others:
            array = python_array(port, filling(port, report))
            yield f"        {port.name!a}: {array},{remark(port, '#')}"
        yield "    }"
    yield f"    for token in generate(prompt, {'others' if loop.others else '{}'}):"
    yield "        print(token, flush=True)"


CPP_HEAD = """\
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#include {header}

using Ids = std::vector<int>;

Ids range(int start, int end) {{
    Ids ids(end - start);
    std::iota(ids.begin(), ids.end(), start);
    return ids;
}}
"""


def cpp_generation(loop: Loop, step: list[str]) -> Iterator[str]:
    """The lines of `step` leave the last token's `scores`, of which there are `vocabulary`."""
    yield f"""
    Ids tokens;  // the prompt: ids from the model's tokenizer
    for (int i = 1; i < argc; i++) tokens.push_back(std::atoi(argv[i]));
    if (tokens.empty()) tokens.push_back(0);
    const size_t limit = tokens.size() + 32;
    const int stop = -1;  // the id that ends a text

    for (int cached = 0; tokens.size() < limit;) {{
        const int end = {"cached + 1" if loop.takes_one_token else "int(tokens.size())"};"""
    yield from (f"        {line}" for line in step)
    yield """\
        cached = end;
        if (cached < int(tokens.size())) continue;
        tokens.push_back(int(std::max_element(scores, scores + vocabulary) - scores));
        std::printf("%d\\n", tokens.back());
        if (tokens.back() == stop) break;
    }
    return 0;
}"""
