"""Writes the files in exports/, with PyTorch's own results. Only this script needs PyTorch.

    python tests/formats/pt2/make_exports.py [NAME...]

Each model returns a dictionary with one entry for each case. NAME.npz has two sets of inputs and
results if the sizes are free. The archives lose their stack traces and pickled sample inputs, and
all but one are deflated.
"""

import json
import math
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

FOLDER = Path(__file__).parent / "exports"
MAKERS = {}


class Cases(nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.layers = nn.ModuleList(c for c in cases.values() if isinstance(c, nn.Module))
        for name, tensor in self.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5 if name.endswith("var") else -0.7, 0.9)

    def forward(self, x):
        return {name: case(x) for name, case in self.cases.items()}


class With(nn.Module):
    def __init__(self, layer, function):
        super().__init__()
        self.layer, self.function = layer, function

    def forward(self, x):
        return self.function(self.layer, x)


def without_traces(item):
    if isinstance(item, dict):
        return {k: {} if k == "metadata" else without_traces(v) for k, v in item.items()}
    return [without_traces(v) for v in item] if isinstance(item, list) else item


def save(program, name):
    torch.export.save(program, saved := BytesIO())
    method = zipfile.ZIP_STORED if name == "small" else zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(FOLDER / f"{name}.pt2", "w") as new:
        for member in old.namelist():
            data = old.read(member)
            if member.endswith(".json"):
                data = json.dumps(without_traces(json.loads(data)), separators=(",", ":"))
            if "sample_inputs" not in member and "serialization_id" not in member:
                new.writestr(zipfile.ZipInfo(member), data, method, 9)


def export(*shapes, decomposed=True, runs=True):
    """Sizes that differ between the shapes are free."""

    def register(make):
        def write():
            torch.manual_seed(0)
            model = make()
            model = (Cases(model) if isinstance(model, dict) else model).eval()
            inputs = [torch.randn(shape) for shape in shapes]
            free = {a: Dim.AUTO for a, sizes in enumerate(zip(*shapes)) if len(set(sizes)) > 1}
            program = torch.export.export(
                model, (inputs[0].clone(),), dynamic_shapes=[free or None]
            )
            save(program, make.__name__)
            if decomposed:
                save(program.run_decompositions(), f"{make.__name__}.decomposed")
            arrays = {}
            for run, x in enumerate(inputs if runs else ()):
                results = {"x": x, **model(x.clone())}
                arrays |= {f"{run}:{k}": y.detach().numpy() for k, y in results.items()}
            if arrays:
                np.savez_compressed(FOLDER / f"{make.__name__}.npz", **arrays)

        MAKERS[make.__name__] = write

    return register


def whole(x):
    return (x * 4).long()


@export((1, 3, 4))
def elementwise():
    plain = """abs neg sign square exp expm1 erf erfc sin cos atan sinh cosh tanh asinh sigmoid
    floor ceil round trunc frac exp2 reciprocal"""
    positive = "sqrt rsqrt log log2 log10 log1p asin acos atanh tan logit"
    layers = [nn.ReLU6(), nn.Hardtanh(-0.3, 0.6), nn.Hardsigmoid(), nn.Hardswish(), nn.SiLU()]
    layers += [nn.Mish(), nn.LeakyReLU(0.3), nn.PReLU(3), nn.ELU(0.7), nn.SELU(), nn.CELU(0.4)]
    layers += [nn.GELU("tanh"), nn.Softplus(2, 1), nn.Softsign(), nn.LogSigmoid(), nn.RReLU()]
    layers += [nn.Threshold(0.2, -3), nn.Hardshrink(), nn.Softshrink(0.3), nn.Tanhshrink()]
    layers += [nn.GLU(), nn.Softmax(1), nn.LogSoftmax(-1), nn.Softmin(2), nn.Dropout()]
    return {
        **{name: getattr(torch, name) for name in plain.split()},
        **{n: lambda x, n=n: getattr(torch, n)(x.sigmoid()) for n in positive.split()},
        **{type(layer).__name__: layer for layer in layers},
        "exact_gelu": F.gelu,
        "alpha": lambda x: torch.sub(torch.add(x, x[0, 0], alpha=3), 2, alpha=0.5),
        "reversed": lambda x: torch.rsub(x, 2, alpha=3) + 2**x + 3 / (x.abs() + 1),
        "powers": lambda x: x**3 + x.abs() ** 0.3 + x.abs() ** x,
        "true_division": lambda x: whole(x) / 3,
        "floor_division": lambda x: whole(x) // 3 + x // 0.7,
        "truncating": lambda x: torch.div(whole(x), -3, rounding_mode="trunc"),
        "remainders": lambda x: whole(x) % -3 + x.fmod(0.7) + x % 0.6,
        "promotion": lambda x: (x > 0) * 2.5 + (x > 0) * 2 + (whole(x) > 0.5) + whole(x).int(),
        "booleans": lambda x: ((x > 0) + (x < -1)) * (x != 1) ^ ~(x <= 0.5) | (x >= 1) & (x < 2),
        "logic": lambda x: torch.logical_or(whole(x), torch.logical_not(x.relu())),
        "clamps": lambda x: x.clamp(min=0.1) + x.clamp(1, -1) + x.clamp(max=x[0, 0]),
        "extremes": lambda x: torch.max(x, x[0, 0]) + torch.minimum(x, -x),
        "choices": lambda x: torch.where(x > 0, 1, x).masked_fill(x[0, 0] < 0, -2),
        "fused": lambda x: x.addcmul(x, x, value=2).addcdiv(x, x.exp()).lerp(x, 0.3),
        "angles": lambda x: torch.atan2(x, x[0, 0]) + torch.hypot(x, x[0, 1]),
        "decimals": lambda x: x.round(decimals=1),
        "casts": lambda x: x.double().to(torch.int32).type_as(x) + x.bool(),
    }


@export((1, 4, 6))
def movement():
    rows, columns = torch.tensor([3, 0, -1]), torch.tensor([1, 5, 2])
    return {
        "reshapes": lambda x: x.unflatten(2, (2, -1)).flatten(1, 2).squeeze().unsqueeze(-2),
        "orders": lambda x: x.view(2, 3, 4).movedim((0, 1), (2, 0)).mT.swapaxes(0, 1)[0].T,
        "slices": lambda x: x[:, -3:, 1:-1:2] + x[0, -1, :2] + x.narrow(1, -3, 3)[..., 4:99],
        "splits": lambda x: x.split(4, 2)[1] + x.chunk(4, 2)[2] + x.split([1, 0, 5], 2)[0],
        "uneven": lambda x: x.tensor_split(4, 2)[1] + x.tensor_split([1, 3], 2)[1],
        "stacks": lambda x: torch.stack(x.unbind(1)[::-1], -1),
        "joins": lambda x: torch.cat([torch.empty(0), x, whole(x)[:, :1]], -2),
        "rows": lambda x: torch.hstack([torch.vstack([x[0, 0], x[0, 2]]), x[0, :2]]),
        "repeats": lambda x: x[0].repeat(1, 2, 1) + x.repeat_interleave(2, 1) + x.tile(2, 1),
        "expands": lambda x: x[:, :1].expand(-1, 3, -1) + x[0, 0].expand_as(x[:, 1:]),
        "rolls": lambda x: x.roll((1, -2), (1, 2)) + x.roll(5) + x.flip(1, 2),
        "pad_and_crop": lambda x: F.pad(x, (2, -1, -1, 1), value=1.5),
        **{m: lambda x, m=m: F.pad(x, (2, 1), m) for m in ("reflect", "replicate", "circular")},
        "shuffles": lambda x: F.pixel_unshuffle(F.pixel_shuffle(x.view(1, 4, 2, 3), 2).flip(2), 2),
        "channels": lambda x: F.channel_shuffle(x.view(1, 6, 2, 2), 3),
        "triangles": lambda x: x.tril(1) + 2 * x.triu(-1) + torch.eye(4, 6),
        "diagonal": lambda x: x.diagonal(1, 1, 2),
        "windows": lambda x: x.unfold(2, 3, 2).sum(2) + x.unfold(2, 3, 3).sum(2),
        "strided": lambda x: (x * 2).mT.as_strided((3, 2), (5, 2), 1),
        "ranges": lambda x: x * torch.arange(1, -0.5, -0.25) + torch.linspace(-1, 2, 6),
        "fills": lambda x: x.new_full((6,), 2) + torch.ones_like(x) * x + torch.zeros(4, 1),
        "grid": lambda x: torch.stack(torch.meshgrid(x[0, 0], x[0, :, 0], indexing="xy")),
        "one_index": lambda x: x[:, rows] + x.index_select(1, rows.abs()),
        "paired": lambda x: x[:, rows, columns],
        "crossed": lambda x: x[:, rows[:, None], columns],
        "apart": lambda x: x.view(4, 1, 6)[rows, :, columns],
        "fixed_mask": lambda x: x[:, :, torch.arange(6).flip(0)],
        "gather": lambda x: x.gather(2, x.argmax(2, keepdim=True)),
        "embedding": With(nn.Embedding(6, 3), lambda layer, x: layer(x.argmin(2))),
        "one_hot": lambda x: F.one_hot(x.argmax(2), 6),
        "scatter": lambda x: x.scatter(2, columns.view(1, 1, 3), 7.0),
        "index_add": lambda x: x.index_add(2, columns, x[..., :3], alpha=2),
    }


def changing(change):
    def case(x):
        y = x * 2
        result = change(y)
        return y if result is None else result

    return case


def seen_by_earlier_view(y):
    view = y[:, 1:].transpose(1, 2)
    y.relu_()
    y[:, 2].mul_(3)
    return view + 1


def through_zeros(y):
    z = torch.zeros(1, 4, 6)
    z[..., 0::2], z[..., 1::2] = y[..., :3].sin(), y[..., 3:].cos()
    return z


def in_regions(y):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        y[:, 0] += 1
        z = y.exp()
    return z + y


def only(_):
    return None


@export((1, 4, 6))
def in_place():
    cases = {
        "chain": lambda y: y.add_(1).clamp_(max=2).sigmoid_(),
        "earlier_view": seen_by_earlier_view,
        "zeros": through_zeros,
        "regions": in_regions,
        "item": lambda y: y.__setitem__((0, slice(1, 3), -1), 5.0),
        "mask": lambda y: y.__setitem__(y > 0, -1.0),
        "places": lambda y: y.__setitem__((slice(None), torch.tensor([2, 0])), y[:, :2] + 1),
        "stepped": lambda y: only(y[:, 1:3:2, 1::3].exp_()),
        "einsum": lambda y: only(torch.einsum("bij->bji", y)[:, 0].add_(1)),
        "part": lambda y: only(y.chunk(3, 2)[1].neg_()),
        "row": lambda y: only(y.unbind(1)[2].zero_()),
        "turned": lambda y: only(y.permute(2, 0, 1)[1:3].fill_(2)),
        "reshaped_view": lambda y: only(y.reshape(3, 8)[1].add_(1)),
        "reshaped_copy": lambda y: only(y.mT.reshape(3, 8)[1].add_(1)),
        "same_tensor": lambda y: only(F.dropout(y.contiguous().float(), training=False).add_(1)),
        "copies": lambda y: only([y.mT.contiguous().add_(1), y.clone().add_(1), y.long().add_(1)]),
        "new_axis": lambda y: y.unsqueeze_(1).mul_(2),
        "logic": lambda y: (y > 0).__iand__(y < 1),
    }
    return {name: changing(change) for name, change in cases.items()}


@export((1, 4, 7, 6))
def images():
    def resize(mode, **options):
        return lambda x: F.interpolate(x[:, :1], mode=mode, **options)

    def along(layer, rank):
        return With(layer, lambda layer, x: layer(x[:, :, 0] if rank == 1 else x[:, None]))

    return {
        "grouped": nn.Conv2d(4, 2, (3, 2), (2, 1), (2, 0), (2, 1), 2, bias=False),
        "same": nn.Conv2d(4, 1, (2, 4), padding="same", dilation=(3, 1)),
        "reflected": nn.Conv2d(4, 1, 3, padding=1, padding_mode="reflect"),
        "unbatched": With(nn.Conv2d(4, 1, 3), lambda layer, x: F.max_pool2d(layer(x[0]), 2)),
        "conv1d": along(nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 3, 2, 1)), 1),
        "conv3d": along(nn.Conv3d(1, 2, 3, 2, (1, 0, 1)), 3),
        "transposed": nn.ConvTranspose2d(4, 2, 3, (2, 1), 1, (1, 0), 2, dilation=(1, 2)),
        "transposed1d": along(nn.ConvTranspose1d(4, 3, 4, 3, 0, 2), 1),
        "max_ceil": nn.MaxPool2d(3, 2, 1, ceil_mode=True),
        "max_dilated": nn.MaxPool2d(2, 1, dilation=2),
        "max1d": along(nn.MaxPool1d(2, 3, 1, ceil_mode=True), 1),
        "mean_ceil": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        "mean_overhang": nn.AvgPool2d(2, ceil_mode=True),
        "mean_inside": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        "mean_divisor": nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=2),
        "mean3d": along(nn.AvgPool3d(2), 3),
        "adaptive_mean": nn.AdaptiveAvgPool2d((3, 4)),
        "adaptive_larger": nn.AdaptiveAvgPool2d((1, 8)),
        "adaptive_max": nn.AdaptiveMaxPool2d((4, 2)),
        "adaptive1d": along(nn.AdaptiveAvgPool1d(1), 1),
        "columns": nn.Unfold((2, 3), 2, 1, 3),
        "folded": lambda x: F.fold(x.view(1, 14, 12)[:, :8, :9], (5, 6), 2, (1, 2), 1, 2),
        "nearest": resize("nearest", size=(10, 4)),
        "nearest_scaled": resize("nearest", scale_factor=1.7),
        "nearest_exact": resize("nearest-exact", size=(5, 9)),
        "bilinear": resize("bilinear", scale_factor=(1.5, 0.6)),
        "bilinear_to_one": resize("bilinear", size=(1, 9)),
        "corners": resize("bilinear", scale_factor=1.5, align_corners=True),
        "bicubic": resize("bicubic", size=(9, 4)),
        "smooth_bilinear": resize("bilinear", size=(3, 8), antialias=True),
        "smooth_bicubic": resize("bicubic", size=(3, 8), antialias=True),
        "linear": along(nn.Upsample(scale_factor=2, mode="linear"), 1),
        "trilinear": along(nn.Upsample((3, 4, 5), mode="trilinear"), 3),
        "batch_norm": nn.BatchNorm2d(4, 0.1),
        "batch_statistics": nn.BatchNorm2d(4, affine=False, track_running_stats=False),
        "instance_norm": nn.InstanceNorm2d(4, affine=True),
        "group_norm": nn.GroupNorm(2, 4),
        "layer_norm": nn.LayerNorm((7, 6), bias=False),
        "rms_norm": nn.RMSNorm(6),
        "response": nn.LocalResponseNorm(2, 0.5),
    }


@export((1, 2, 4, 5), decomposed=False)
def grids():
    def warped(x):
        grid = F.affine_grid(x[:, 0, :2, :3], (1, 2, 3, 4), align_corners=False)
        return F.grid_sample(x, grid, padding_mode="border", align_corners=True)

    return {"warped": warped}


@export((1, 3, 4))
def sequences():
    def attend(x, heads=2, **options):
        q = x.view(1, 3, 2, 2).transpose(1, 2)
        return F.scaled_dot_product_attention(q, q[:, :heads].cos(), q[:, :heads].sin(), **options)

    def with_state(layer, x):
        y, state = layer(x.transpose(0, 1), x[:, :2, :2].transpose(0, 1).contiguous())
        return torch.cat([y, state])

    mask = torch.tensor([[True, False, True], [False] * 3, [False, True, True]])
    encoder = nn.TransformerEncoderLayer(4, 2, 6, batch_first=True, norm_first=True)
    return {
        "sums": lambda x: x.sum((1, 2)) + x.mean() + x.prod(1).amax(-1) + (x > 0).sum(),
        "flags": lambda x: (x > 1).any(1) | (x > -1).all(1),
        "extremes": lambda x: x.max(1)[0] + x.min(1)[1] + x.argmax() + x.min(),
        "spread": lambda x: x.var(1) + x.std(1, correction=0) + torch.var_mean(x, 1)[1],
        "norms": lambda x: x.norm(dim=1) + x.norm(1, 1) + torch.linalg.norm(x, math.inf, 1),
        "unit": lambda x: F.normalize(x, dim=2) + F.cosine_similarity(x, x[:, :1].exp()),
        "distances": lambda x: torch.cdist(x, x.exp(), 1) + F.pairwise_distance(x, x * 2),
        "spectral": nn.utils.parametrizations.spectral_norm(nn.Linear(4, 2)),
        "running": lambda x: x.cumsum(1) + x.cumprod(2) + x.logsumexp(1) + (x > 0).cumsum(-1),
        "steps": lambda x: x.diff(dim=1, prepend=x[:, 2:]),
        "products": lambda x: x @ x[0, 0] + x[0].mv(x[0, 1]) + x[0, 0].dot(x[0, 2]),
        "scaled": lambda x: torch.baddbmm(x[..., :3], x, x.mT, beta=0.5, alpha=2),
        "einsum": lambda x: torch.einsum("bij,bkj->bki", x, x.exp()),
        "outer": lambda x: torch.outer(x[0, 0], x[0, 1]) + torch.tensordot(x, x, ([0, 1], [0, 1])),
        "dense": nn.Linear(4, 2),
        "causal": lambda x: attend(x, is_causal=True, scale=0.3),
        "grouped": lambda x: attend(x, 1, enable_gqa=True),
        "empty_row": lambda x: attend(x, attn_mask=mask),
        "computed_mask": lambda x: attend(x, attn_mask=x[0, :, :3] > 0.5),
        "biased": lambda x: attend(x, attn_mask=x[0, :, :3]),
        "encoder": encoder,
        "lstm": With(nn.LSTM(4, 2, 2, batch_first=True, bidirectional=True), lambda m, x: m(x)[0]),
        "gru": With(nn.GRU(4, 2, 2), with_state),
        "rnn": With(nn.RNN(4, 2, 2, "relu", bias=False), with_state),
        "cell": With(nn.LSTMCell(4, 2), lambda m, x: m(x[:, 0], (x[:, 1, :2], x[:, 2, :2]))[1]),
    }


@export((1, 2, 8, 6), (1, 2, 11, 9))
def free_sizes():
    def causal(x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.5)

    return {
        "flat": lambda x: x.view(1, 2, x.shape[2] * x.shape[3]).mean(1),
        "halves": lambda x: x[:, :, x.shape[2] // 2 :, :-1],
        "scaled": lambda x: x * x.shape[2] ** -0.5 + x.shape[3] / 2,
        "positions": lambda x: x + torch.arange(x.shape[3]),
        "doubled": lambda x: F.interpolate(x[:, :1], scale_factor=2.0),
        "back": lambda x: F.interpolate(F.max_pool2d(x, 2), x.shape[2:], mode="bilinear"),
        "pooled": nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        "global": nn.AdaptiveAvgPool2d(1),
        "conv": nn.Conv2d(2, 1, 3, 2, 1),
        "spread": lambda x: x.var((2, 3)),
        "causal": causal,
        "listed": lambda x: x[:, :, 0, 0] + torch.tensor([x.shape[2], x.shape[3]]),
        "written": changing(lambda y: only(y[:, :, 1:-1, 0].mul_(2))),
    }


class Encoder(nn.Module):
    """Its mask is made as `transformers` makes it."""

    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(width, 4) for width in (4, 4, 4, 4))

    def forward(self, x, mask):
        steps = torch.arange(x.shape[1])
        allowed = (steps >= 0)[:, None] & mask.bool()[torch.arange(1)[:, None, None, None], steps]
        q, k, v = (own(x).view(1, -1, 2, 2).transpose(1, 2) for own in self.projections[:3])
        y = F.scaled_dot_product_attention(q, k, v, allowed)
        return self.projections[3](y.transpose(1, 2).flatten(2))


def encoder():
    torch.manual_seed(0)
    model, inputs = Encoder().eval(), (torch.randn(1, 5, 4), torch.tensor([[1, 1, 1, 0, 0]]))
    save(torch.export.export(model, inputs, dynamic_shapes=[{1: Dim("steps")}] * 2), "encoder")
    arrays = {"x": inputs[0], "mask": inputs[1], "y": model(*inputs).detach()}
    arrays["y_of_padding"] = model(inputs[0], 0 * inputs[1]).detach()
    np.savez_compressed(FOLDER / "encoder.npz", **arrays)


MAKERS["encoder"] = encoder


class Small(nn.Module):
    """With tied and strided weights, a buffer, a constant, and a count that nothing reads."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("table", torch.randn(4, 2).t(), persistent=False)
        self.register_buffer("calls", torch.zeros(1))
        self.register_buffer("gain", torch.randn(4).bfloat16())
        self.shift = torch.randn(8)[2:6]

    def forward(self, x):
        self.calls += 1
        y = self.norm(self.conv(x)).relu_().mean((2, 3))
        with torch.no_grad():
            y = y * self.gain + self.table[1] + self.shift
        return {"scores": self.second(self.first(y)).view(x.shape[0], 2, 2)}


@export((2, 3, 5, 5), (1, 3, 6, 7))
def small():
    return Small()


@export((1, 5), (1, 8), decomposed=False)
def bounded():
    return {"y": lambda x: x * 2 if x.shape[1] <= 10 else x}


@torch.library.custom_op("demo::gain", mutates_args=())
def gain(x: torch.Tensor, factor: float, offset: float = 0.0) -> torch.Tensor:
    return x * factor + offset


gain.register_fake(lambda x, factor, offset=0.0: torch.empty_like(x))


@export((1, 4), decomposed=False)
def custom():
    return {"y": lambda x: gain(x.relu(), 3.0), "shifted": lambda x: gain(x, 2.0, 1.0)}


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += x[0]
        return {"y": x + self.total}


@export((1, 4), runs=False)
def stateful():
    return Counting()


@export((1, 4, 4), decomposed=False, runs=False)
def refused():
    return {
        "training": lambda x: F.dropout(x, training=True),
        "overlap": changing(lambda y: only(y.unfold(2, 2, 1).add_(1))),
        "strided": lambda x: (x * 2)[:, 1:2].as_strided((2,), (9,)),
        "mask": lambda x: x[x > 0],
        "bits": lambda x: x.view(torch.int32),
        "best": lambda x: x.topk(2)[0],
        "branch": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        "places": lambda x: F.max_pool1d(x, 2, return_indices=True)[1],
    }


if __name__ == "__main__":
    for name in sys.argv[1:] or MAKERS:
        MAKERS[name]()
