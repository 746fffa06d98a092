"""Writes test/data/onnx: small models as PyTorch's two exporters write them, and single operators, with results.

Run it with Python that has torch, onnx, onnxscript, onnxruntime and safetensors. The results are onnxruntime's. For a
model NAME, NAME.safetensors has "RUN/INPUT" and "RUN/OUTPUT" for each run, and in its metadata what should train.
"""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from safetensors.numpy import save_file
from torch import nn

FOLDER = Path(__file__).parents[2] / "data/onnx"
RANDOM = np.random.default_rng(0)


class Decoder(nn.Module):
    """A scale, a mask and a rotary table beside its weights, and an output matrix that is tied to the embedding."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.qkv, self.out = (
            nn.Embedding(11, 8),
            nn.LayerNorm(8),
            nn.Linear(8, 24),
            nn.Linear(8, 8),
        )
        self.last = nn.LayerNorm(8)
        angles = torch.arange(16.0)[:, None] * torch.tensor([1.0, 0.1, 1.0, 0.1])
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        self.register_buffer("mask", torch.full((16, 16), -3.4e38).triu(1))
        self.register_buffer("scale", torch.tensor(0.5))

    def forward(self, ids):
        batch, time = ids.shape
        x = self.embed(ids)
        q, k, v = (t.reshape(batch, time, 2, 4).transpose(1, 2) for t in self.qkv(self.norm(x)).split(8, -1))
        positions = torch.arange(time)
        q, k = (
            t * self.cos[positions] + torch.cat([-t[..., 2:], t[..., :2]], -1) * self.sin[positions] for t in (q, k)
        )
        mixed = (q @ k.transpose(2, 3) * self.scale + self.mask[:time, :time]).softmax(-1) @ v
        x = x + self.out(mixed.transpose(1, 2).reshape(-1, 8)).reshape(batch, -1, 8)
        return self.last(F.gelu(x)) @ self.embed.weight.T


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3, 2, 1), nn.GroupNorm(2, 4)
        self.depthwise, self.grow = (
            nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4),
            nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
        )
        self.statistics = nn.BatchNorm2d(2)
        self.statistics.running_mean.normal_()
        self.statistics.running_var.uniform_(0.5, 2)
        self.register_buffer("centre", torch.tensor([0.4, 0.5]).reshape(1, 2, 1, 1))

    def forward(self, x):
        x = F.silu(self.norm(self.conv(self.statistics((x - self.centre).tanh()))))
        x = self.grow(F.interpolate(F.max_pool2d(self.depthwise(x), 2), scale_factor=2, mode="bilinear"))
        return F.avg_pool2d(F.pad(x, (1, 0, 0, 1), mode="reflect"), 3, 2, 1).flatten(1)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(3, 4, bidirectional=True, batch_first=True), nn.GRU(8, 4, batch_first=True)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[0][:, -1]


def record(name, runs, trained=0):
    session = onnxruntime.InferenceSession(FOLDER / f"{name}.onnx")
    tensors = {}
    for number, inputs in enumerate(runs):
        outputs = dict(zip((o.name for o in session.get_outputs()), session.run(None, inputs), strict=True))
        tensors |= {f"{number}/{key}": np.ascontiguousarray(value) for key, value in (inputs | outputs).items()}
    save_file(tensors, FOLDER / f"{name}.safetensors", {"runs": str(len(runs)), "trained": str(trained)})


def export(name, module, example, axes, ways=("default", "legacy")):
    module.eval()
    for way in ways:
        path = FOLDER / f"{name}_{way}.onnx"
        options = {"dynamic_shapes": (axes,), "external_data": False, "verbose": False}
        if way == "legacy":
            options = {"dynamo": False, "dynamic_axes": {"x": axes}, "opset_version": 14}
        torch.onnx.export(module, (example(2, 6),), path, input_names=["x"], output_names=["y"], **options)
        model = onnx.load(path)
        for node in model.graph.node:  # the rest holds the paths of the machine that exported it
            kept = [p for p in node.metadata_props if p.key.endswith("name_scopes")]
            del node.metadata_props[:]
            node.metadata_props.extend(kept)
        del model.graph.metadata_props[:]
        onnx.save(model, path)
        runs = [{"x": example(batch, time).numpy()} for batch, time in ((3, 7), (2, 2), (3, 5))]
        record(path.stem, runs, sum(p.numel() for p in module.parameters()))


def operators():
    """One graph, in which each operator takes "x" [2, 4, 6, 6] or a part of it, and gives an output."""
    nodes, constants, outputs = [], [], []

    def constant(value):
        array = value if isinstance(value, np.ndarray) else np.array(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        constants.append(numpy_helper.from_array(array, f"c{len(constants)}"))
        return constants[-1].name

    def op(kind, *inputs, count=1, **attributes):
        names = [f"{kind}{len(nodes)}_{i}" for i in range(count)]
        given = [i if isinstance(i, str) else constant(i) for i in inputs]
        nodes.append(helper.make_node(kind, given, names, **attributes))
        outputs.extend(
            names if "Sequence" not in kind or kind in ("SequenceAt", "ConcatFromSequence", "ReverseSequence") else []
        )
        return names[0]

    def normal(*shape):
        return RANDOM.normal(size=shape)

    rows = op("Slice", op("ReduceMean", "x", [3], keepdims=0), [5], [-9], [2], [-1])  # [2, 4, 6]
    small = op("Gather", rows, 1, axis=1)  # [2, 6]
    whole = op("Cast", op("Round", op("Mul", small, 40.0)), to=onnx.TensorProto.INT32)
    for (
        kind
    ) in "Abs Atan Asinh Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish LeakyRelu Mish Neg Selu".split():
        op(kind, small)
    for kind in (
        "Celu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Swish Tan Tanh ThresholdedRelu Hardmax LogSoftmax".split()
    ):
        op(kind, small)
    for kind in "L1 L2 LogSumExp Max Min Prod Sum SumSquare".split():
        op(f"Reduce{kind}", rows, [0, -1])
    op("Div", whole, np.int32(-7))
    op("Mod", whole, np.int32(-7))
    op("Mod", small, -0.3, fmod=1)
    op("Pow", whole, np.int32(5))
    op("Cast", op("Cast", op("Mul", whole, np.int32(9)), to=onnx.TensorProto.INT8), to=onnx.TensorProto.FLOAT)
    op("Where", op("Less", small, 0.0), op("Clip", small, -0.1, 0.1), op("Mean", small, small, 1.0))
    op("ArgMin", whole, axis=1, select_last_index=1)
    op("TopK", rows, [2], count=2, axis=1, largest=0)
    op("CumSum", op("Flatten", rows), 1, exclusive=1, reverse=1)
    op("Gemm", small, normal(2, 3), normal(3), transA=1, alpha=0.5, beta=2.0)
    op("Einsum", rows, normal(1, 6, 2), equation="...ij,...jk->...ki")
    op("Det", op("Slice", rows, [0], [4], [2]))
    op("Tile", small, [2, 3])
    op("Trilu", rows, -1)
    op("DepthToSpace", op("SpaceToDepth", "x", blocksize=2), blocksize=2, mode="CRD")
    op("Split", rows, count=4, axis=1, num_outputs=4)
    for mode in ("constant", "reflect", "edge", "wrap"):
        op("Pad", small, [0, 2, 1, 3], mode=mode)
    op("CenterCropPad", rows, [7, 3], axes=[1, 2])
    op("GatherElements", small, [[-1, 0], [2, 2]], axis=1)
    op("GatherND", rows, [[[1]], [[-1]]], batch_dims=1)
    for reduction in ("none", "add", "max"):
        op("ScatterElements", small, [[1, -2], [0, 3]], normal(2, 2), axis=1, reduction=reduction)
    op("ScatterND", rows, [[1, 2], [0, 0]], normal(2, 6))
    op("OneHot", op("ArgMax", small, axis=1), 6, [2.0, 5.0], axis=0)
    op("ReverseSequence", rows, [3, 1], batch_axis=0, time_axis=1)
    op("Conv", "x", normal(2, 2, 2, 3), normal(2), group=2, strides=[2, 1], auto_pad="SAME_LOWER")
    op("ConvTranspose", "x", normal(4, 1, 3, 3), strides=[2, 2], pads=[1, 0, 0, 1], output_padding=[1, 0], group=2)
    op("MaxPool", "x", count=2, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 1], ceil_mode=1)
    op("AveragePool", "x", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 0, 0], ceil_mode=1, count_include_pad=1)
    op("LpPool", "x", kernel_shape=[2, 2], strides=[3, 3], p=3)
    op("GlobalMaxPool", "x")
    op("Resize", "x", "", "", [4, 9], axes=[2, 3], mode="cubic", antialias=1)
    op("Resize", "x", "", [1.0, 1.0, 0.5, 1.5], mode="nearest")
    op("GridSample", "x", normal(2, 2, 3, 2), padding_mode="reflection")
    op("GridSample", "x", op("AffineGrid", normal(2, 2, 3), [2, 4, 3, 2]), mode="cubic", align_corners=1)
    op("LayerNormalization", rows, normal(4, 6), normal(4, 6), count=3, axis=1)
    op("RMSNormalization", rows, normal(6))
    op("InstanceNormalization", rows, normal(4), normal(4))
    op("LpNormalization", small, p=1)
    op("LRN", "x", size=3, alpha=0.3)
    op("SoftmaxCrossEntropyLoss", rows, RANDOM.integers(0, 4, (2, 6)), np.abs(normal(4)), ignore_index=1)
    op("NegativeLogLikelihoodLoss", small, [5, 0], reduction="none")
    op("Attention", "x", normal(2, 2, 6, 6), normal(2, 2, 6, 3), normal(6, 6), is_causal=1, softcap=2.0)
    op(
        "RotaryEmbedding",
        "x",
        normal(9, 2),
        normal(9, 2),
        RANDOM.integers(0, 9, (2, 6)),
        interleaved=1,
        rotary_embedding_dim=4,
    )
    lengths = np.array([2, 1, 2, 1], np.int32)
    op(
        "LSTM",
        rows,
        normal(2, 8, 6),
        normal(2, 8, 2),
        normal(2, 16),
        lengths,
        "",
        "",
        normal(2, 6),
        count=3,
        hidden_size=2,
        direction="bidirectional",
    )
    op("GRU", rows, normal(1, 6, 6), normal(1, 6, 2), normal(1, 12), hidden_size=2, direction="reverse")
    op("RNN", rows, normal(1, 2, 6), normal(1, 2, 2), hidden_size=2, activations=["Relu"], clip=1.0)
    op(
        "ConcatFromSequence",
        op("SequenceErase", op("SplitToSequence", rows, axis=1, keepdims=0), 1),
        axis=-1,
        new_axis=1,
    )
    op("DequantizeLinear", op("QuantizeLinear", small, 0.01, np.int8(3)), 0.01, np.int8(3))
    op(
        "MatMulInteger",
        op("DynamicQuantizeLinear", small, count=3),
        RANDOM.integers(0, 99, (6, 2)).astype(np.uint8),
        np.uint8(7),
    )
    op("DFT", op("Unsqueeze", small, [2]), onesided=1)
    op("STFT", op("Unsqueeze", op("Flatten", rows), [2]), 5, op("HannWindow", 8))
    given = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (2, 4, 6, 6))]
    graph = helper.make_graph(
        nodes, "operators", given, [onnx.ValueInfoProto(name=name) for name in outputs], constants
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 24)], ir_version=11), FOLDER / "operators.onnx"
    )
    record("operators", [{"x": normal(2, 4, 6, 6).astype(np.float32)}])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    torch.manual_seed(0)
    both = {0: "batch", 1: "time"}
    export("decoder", Decoder(), lambda batch, time: torch.randint(11, (batch, time)), both)
    export("images", Images(), lambda batch, _: torch.randn(batch, 2, 8, 8), {0: "batch"})
    export("recurrent", Recurrent(), lambda batch, time: torch.randn(batch, time, 3), both, ["legacy"])
    operators()
