"""The end of a detector's snippet, which turns candidates into boxes and prints them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nnconv.api.report import Report
    from nnconv.ir.model import Columns

_LEAST_SCORE, _MOST_OVERLAP = 0.25, 0.45


def python_boxes(report: Report) -> Iterator[str]:
    """Reads the arrays in `outputs`."""
    detector = report.detector
    assert detector is not None

    def table(columns: Columns) -> str:
        array = f"outputs[{columns.output!a}]"
        rows = f"np.moveaxis({array}, {columns.axis}, -1).reshape(-1, {_width(report, columns)})"
        return f"{rows}[:, {columns.start}:{columns.stop}].astype(float)"

    yield f"LEAST_SCORE, MOST_OVERLAP = {_LEAST_SCORE}, {_MOST_OVERLAP}"
    yield f"boxes = {table(detector.boxes)}"
    yield f"scores = {table(detector.scores)}"
    if detector.objectness:
        yield f"scores *= {table(detector.objectness)}"
    if not detector.has_corners:
        yield "centres, sizes = boxes[:, :2], boxes[:, 2:]"
        yield "boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])"
    yield """\
labels, best = scores.argmax(axis=1), scores.max(axis=1)
areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)

# Keep the best box, drop those of its class that overlap it, and go on with the rest.
order = np.argsort(-best, kind="stable")[: np.count_nonzero(best >= LEAST_SCORE)]
while order.size:
    i, rest = order[0], order[1:]
    print("class %d score %.3f box %.1f %.1f %.1f %.1f" % (labels[i], best[i], *boxes[i]))
    sides = np.minimum(boxes[i, 2:], boxes[rest, 2:]) - np.maximum(boxes[i, :2], boxes[rest, :2])
    shared = sides.clip(0).prod(axis=1)
    overlaps = shared > MOST_OVERLAP * (areas[i] + areas[rest] - shared)
    order = rest[~(overlaps & (labels[rest] == labels[i]))]"""


CPP_BOXES = f"""\
struct Box {{
    int label;
    float score, left, top, right, bottom;
    float area() const {{ return (right - left) * (bottom - top); }}
}};

// Keep the best box, drop those of its class that overlap it, and go on with the rest.
void print_best(std::vector<Box> boxes, float most_overlap = {_MOST_OVERLAP}f) {{
    std::stable_sort(boxes.begin(), boxes.end(), [](Box a, Box b) {{ return a.score > b.score; }});
    for (size_t i = 0; i < boxes.size(); i++) {{
        const Box a = boxes[i];
        std::printf("class %d score %.3f box %.1f %.1f %.1f %.1f\\n",
                    a.label, a.score, a.left, a.top, a.right, a.bottom);
        auto overlaps = [&](Box b) {{
            float width = std::min(a.right, b.right) - std::max(a.left, b.left);
            float height = std::min(a.bottom, b.bottom) - std::max(a.top, b.top);
            float shared = std::max(width, 0.f) * std::max(height, 0.f);
            return a.label == b.label && shared > most_overlap * (a.area() + b.area() - shared);
        }};
        boxes.erase(std::remove_if(boxes.begin() + i + 1, boxes.end(), overlaps), boxes.end());
    }}
}}
"""


def cpp_boxes(
    report: Report, data: Callable[[int], str], size: Callable[[int], str]
) -> Iterator[str]:
    """For an output's index, `data` and `size` give its elements in order, and their number."""
    detector = report.detector
    assert detector is not None
    names = [port.name for port in report.outputs]

    def cell(columns: Columns, offset: str) -> str:
        index = names.index(columns.output)
        column = f"{columns.start} + {offset}" if columns.start else offset
        if columns.axis == len(report.outputs[index].shape or ()) - 1:
            return f"{data(index)}[i * {_width(report, columns)} + {column}]"
        return f"{data(index)}[({column}) * count + i]"

    boxes, scores = detector.boxes, detector.scores
    weight = f" * {cell(detector.objectness, '0')}" if detector.objectness else ""
    corners = "b[0] - b[2] / 2, b[1] - b[3] / 2, b[0] + b[2] / 2, b[1] + b[3] / 2"
    yield f"""
    const float least_score = {_LEAST_SCORE}f;
    const size_t count = {size(names.index(boxes.output))} / {_width(report, boxes)};
    std::vector<Box> boxes;
    for (size_t i = 0; i < count; i++) {{
        auto score = [&](int k) {{ return float({cell(scores, "k")}){weight}; }};
        int label = 0;
        for (int k = 1; k < {scores.stop - scores.start}; k++)
            label = score(k) > score(label) ? k : label;
        if (score(label) < least_score) continue;
        float b[4];
        for (int k = 0; k < 4; k++) b[k] = {cell(boxes, "k")};
        boxes.push_back({{label, score(label),
                         {"b[0], b[1], b[2], b[3]" if detector.has_corners else corners}}});
    }}
    print_best(boxes);
    return 0;
}}"""


def _width(report: Report, columns: Columns) -> int | None:
    shape = next(port.shape for port in report.outputs if port.name == columns.output)
    return shape[columns.axis] if shape else None
