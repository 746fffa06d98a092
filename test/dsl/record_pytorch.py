"""Records what PyTorch computes for the cases of pytorch_test.cpp, into test/data/operators.safetensors.

It needs PyPI's torch, numpy and safetensors. Each case's vector has the result, then the gradients of the inputs, then
those of the parameters in the order of their names.
"""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

torch.set_default_dtype(torch.float64)
results = {}


def pattern(shape, number):
    return torch.sin(torch.arange(math.prod(shape)).square() * 0.37 + number + 0.5).reshape(shape)


def ids(shape, limit):
    return (pattern(shape, 9).abs() * 1000).long() % limit


def record(name, shapes, function, module=None):
    sources = [pattern(shape, i).requires_grad_() for i, shape in enumerate(shapes)]
    parameters = [parameter for _, parameter in sorted(module.named_parameters())] if module else []
    for i, parameter in enumerate(parameters):
        parameter.data = 0.5 * pattern(parameter.shape, i)
    y = torch.cat([part.flatten() for part in function(*sources)])
    gradients = torch.autograd.grad((y * pattern(y.shape, 7)).sum(), sources + parameters)
    results[name] = torch.cat([part.flatten() for part in (y, *gradients)]).detach().float()


def recurrent(name, module, states):
    def run(x, *first):
        packed = pack_padded_sequence(x, [2, 5, 1], batch_first=True, enforce_sorted=False)
        y, last = module(packed, first if states == 2 else first[0])
        return [pad_packed_sequence(y, batch_first=True)[0], *(last if states == 2 else [last])]

    count = module.num_layers * (2 if module.bidirectional else 1)
    record(name, [(3, 5, 2)] + [(count, 3, 4)] * states, run, module)


def rotated(x, interleaved):
    angles = torch.arange(x.shape[-2])[:, None] / 100 ** (torch.arange(0, 6, 2) / 6)
    a, b = (x[..., ::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    turned = torch.complex(a, b) * torch.exp(1j * angles)
    return torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2)


def ctc(x):
    arguments = (x.log_softmax(-1).transpose(0, 1), ids((3, 4), 2) + 1, (8, 6, 3), (4, 0, 4))
    return [F.ctc_loss(*arguments, reduction=reduction, zero_infinity=True) for reduction in ("none", "mean")]


recurrent("lstm", nn.LSTM(2, 4, num_layers=2, bidirectional=True, batch_first=True), 2)
recurrent("gru", nn.GRU(2, 4, num_layers=2, bidirectional=True, batch_first=True), 1)
recurrent("rnn", nn.RNN(2, 4, nonlinearity="relu", bias=False, batch_first=True), 1)
record(
    "scatters",
    [(4, 3), (6, 3)],
    lambda x, s: [x.index_add(0, ids((6,), 4), s), x.scatter_add(1, ids((3, 2), 3), s[:3, :2])],
)
record(
    "order",
    [(3, 40)],
    lambda x: [
        x.cumsum(1),
        *x.sort(0),
        *(x * 3).round().sort(dim=1, descending=True, stable=True),
        *x.topk(3),
        *x.topk(34, largest=False),
        x.flip(0, 1),
        x.roll(-43, 1),
    ],
)
record(
    "interpolate",
    [(1, 2, 5, 7)],
    lambda x: [
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, size=(3, 10)),
        F.interpolate(x, scale_factor=1.7, mode="nearest-exact"),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, size=(8, 4), mode="bilinear", align_corners=True),
        F.interpolate(x, size=(9, 5), mode="bicubic"),
    ],
)
record(
    "pools",
    [(1, 2, 5, 8)],
    lambda x: [
        F.max_pool2d(x, 2, padding=1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        F.adaptive_avg_pool2d(x, (3, 5)),
        F.adaptive_max_pool2d(x, (7, 3)),
    ],
)
record(
    "volumes",
    [(2, 4, 3, 4, 5), (4, 2, 2, 3, 3), (4,)],
    lambda x, w, b: [
        F.conv3d(x, w, b, stride=2, padding=1, groups=2),
        F.conv_transpose3d(x, w, stride=2),
        F.max_pool3d(x, 2),
        F.avg_pool3d(x, 2),
        F.group_norm(x, 2, b, b),
    ],
)
record("ctc", [(3, 8, 4)], ctc)
record(
    "norms",
    [(3, 5)],
    lambda x: (
        [torch.linalg.vector_norm(x, p, 1) for p in (2, 1, 3, 0.5, math.inf, -math.inf)]
        + [x.std(1), x.std(correction=0)]
    ),
)
record(
    "trigonometry",
    [(9,), (9,)],
    lambda x, y: (
        [f(0.9 * x) for f in (torch.tan, torch.atan, torch.asin, torch.acos, torch.sinh, torch.cosh, torch.asinh)]
        + [torch.atanh(0.9 * x), torch.acosh(x + 2.5), torch.atan2(x, y)]
    ),
)
record(
    "attention",
    [(2, 4, 3, 6), (2, 2, 3, 6)],
    lambda q, k: [
        F.scaled_dot_product_attention(rotated(q, False), rotated(k, True), k, is_causal=True, enable_gqa=True)
    ],
)
save_file(results, Path(__file__).parents[1] / "data/operators.safetensors")
