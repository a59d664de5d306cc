"""The core ops. They have ONNX's meaning, channels first, in one form each.

Static operands are attributes, axes are non-negative, and defaults are filled in.
"""

# ruff: noqa: F401, F403, F405
from nnconv.ir import CONSTANT as Constant
from nnconv.ir import INPUT as Input
from nnconv.ir import OUTPUT as Output
from nnconv.ir.types import is_never_repeated, with_rank
from nnconv.ops.activations import *
from nnconv.ops.attention import *
from nnconv.ops.builder import Builder, Operand, inverse, moved, normal_axis
from nnconv.ops.define import CORE_OPS
from nnconv.ops.draws import *
from nnconv.ops.elementwise import *
from nnconv.ops.grids import *
from nnconv.ops.library.einsum import einsum, einsum_labels
from nnconv.ops.linear import *
from nnconv.ops.merged import *
from nnconv.ops.movement import *
from nnconv.ops.normalization import *
from nnconv.ops.packed import *
from nnconv.ops.progressions import Progression, progression_of, span_listed_by
from nnconv.ops.quantization import *
from nnconv.ops.recurrent import *
from nnconv.ops.reductions import *
from nnconv.ops.resize import *
from nnconv.ops.size_tensors import *
from nnconv.ops.transcendental import *
from nnconv.ops.windows import *
from nnconv.ops.winograd import winograd_tile

RECOGNISED = (
    DepthToSpace,
    Gelu,
    HardSigmoid,
    HardSwish,
    LayerNorm,
    Mish,
    MultiHeadAttention,
    RMSNorm,
    RotaryEmbedding,
    SpaceToDepth,
    Swish,
)
"""The composites that the pass `composites` forms out of their steps, where the target has them."""
