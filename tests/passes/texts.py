"""Text in and text out, with the numbers checked in NumPy and in the real runtime."""

from pathlib import Path
from tempfile import TemporaryDirectory

import nnconv
from nnconv.testing import check_rewrite
from tests.passes.graphs import assert_runs


def rewrites(passes, shape, before, after=None):
    """Both texts follow an input `x` of this shape. Without `after`, nothing may change."""
    x = f"x: float32{list(shape)} = Input()\n"
    before, after = (
        x + "\n".join(map(str.strip, t.split("\n"))) for t in (before, after or before)
    )
    check_rewrite(before, passes, after, run=False)
    with TemporaryDirectory() as folder:
        assert_runs(nnconv.parse(before, "ncnn"), passes, Path(folder, "model.param"))
