"""The steps of apps/workloads, at full size, in PyTorch, and their timing."""

import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Batch = list[Tensor]


@dataclass
class Workload:
    """`loss` takes a batch's tensors. `optimizer` takes whether it is to be captured in a CUDA graph."""

    model: nn.Module
    batch: Callable[[], Batch]
    loss: Callable[..., Tensor]
    optimizer: Callable[[bool], torch.optim.Optimizer]
    sparse: bool = False


def median_microseconds(step: Callable[[Batch], object], batches: list[Batch], warm_up: int, fewest: int) -> float:
    times: list[float] = []
    for batch in itertools.cycle(batches):
        start = time.perf_counter()
        step(batch)
        times.append(time.perf_counter() - start)
        if len(times) >= warm_up + fewest and sum(times[warm_up:]) >= 1:
            break
    return 1e6 * statistics.median(times[warm_up:])


def adam(model: nn.Module) -> Callable[[bool], torch.optim.Optimizer]:
    return lambda captured: torch.optim.Adam(model.parameters(), 1e-3, fused=True, capturable=captured)


def adagrad(model: nn.Module) -> Callable[[bool], torch.optim.Optimizer]:
    return lambda _: torch.optim.Adagrad(model.parameters(), 0.01, eps=1e-6)


def classifier(
    model: nn.Module, shape: tuple[int, ...], optimizer: Callable[[bool], torch.optim.Optimizer]
) -> Workload:
    return Workload(
        model,
        lambda: [torch.rand(shape), torch.randint(10, shape[:1])],
        lambda x, label: F.cross_entropy(model(x), label),
        optimizer,
    )


def tiny() -> Workload:
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 4))
    return Workload(
        model, lambda: [torch.rand(32, 16), torch.rand(32, 4)], lambda x, y: F.mse_loss(model(x), y), adam(model)
    )


def mlp() -> Workload:
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10))

    def optimizer(_: bool) -> torch.optim.Optimizer:
        *rest, last = model.parameters()
        return torch.optim.SGD([{"params": rest}, {"params": [last], "lr": 0.02}], 0.01, 0.9, fused=True)

    return classifier(model, (64, 784), optimizer)


def cnn() -> Workload:
    def block(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))

    model = nn.Sequential(
        block(1, 32), block(32, 64), nn.Flatten(), nn.Linear(64 * 49, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    return classifier(model, (64, 1, 28, 28), adam(model))


def normed(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(normed(width, width), nn.ReLU(), normed(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x + self.body(x))


def resnet() -> Workload:
    body = [normed(3, 32), nn.ReLU(), Residual(32), normed(32, 64, 2), nn.ReLU(), Residual(64)]
    model = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))
    return classifier(
        model,
        (32, 3, 32, 32),
        lambda _: torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=5e-4, nesterov=True, fused=True),
    )


class Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.proj = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.proj(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.feed(x)


def gpt() -> Workload:
    tokens, places = nn.Embedding(65, 128), nn.Embedding(64, 128)
    body = nn.Sequential(*(Layer(128, 4) for _ in range(4)), nn.LayerNorm(128))
    model = nn.ModuleList([tokens, places, body])

    def loss(given: Tensor, wanted: Tensor) -> Tensor:
        logits = F.linear(body(tokens(given) + places.weight), tokens.weight)
        return F.cross_entropy(logits.flatten(0, 1), wanted.flatten())

    return Workload(
        model,
        lambda: [torch.randint(65, (12, 64)) for _ in range(2)],
        loss,
        lambda captured: torch.optim.AdamW(
            model.parameters(), 1e-3, (0.9, 0.99), 1e-6, 0.1, fused=True, capturable=captured
        ),
    )


def two_tower() -> Workload:
    rows = 1_000_000
    model = nn.ModuleList(
        nn.Sequential(
            nn.EmbeddingBag(rows, 32, mode="sum", sparse=True), nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32)
        )
        for _ in range(2)
    )
    return Workload(
        model,
        lambda: [torch.randint(rows, (256, 16)), torch.randint(rows, (256, 16)), torch.rand(256)],
        lambda user, item, click: F.binary_cross_entropy_with_logits((model[0](user) * model[1](item)).sum(1), click),
        adagrad(model),
        sparse=True,
    )


def shortlist() -> Workload:
    words = 32_000
    source, target, out = (nn.Embedding(words, 128, sparse=True) for _ in range(3))
    mix = nn.Linear(256, 128)
    model = nn.ModuleList([source, target, out, mix])
    model.register_buffer("lexicon", torch.randint(words, (words, 10)))
    model.register_buffer("top", torch.arange(500))

    def loss(sentence: Tensor, previous: Tensor, following: Tensor) -> Tensor:
        wanted = torch.cat([following.flatten(), model.top, model.lexicon[sentence].flatten()])
        candidates, place = torch.unique(wanted, return_inverse=True)
        context = source(sentence).mean(1, keepdim=True).expand(-1, previous.shape[1], -1)
        hidden = torch.tanh(mix(torch.cat([context, target(previous)], 2))).flatten(0, 1)
        return F.cross_entropy(F.linear(hidden, out(candidates)), place[: following.numel()])

    return Workload(
        model, lambda: [torch.randint(words, (16, 16)) for _ in range(3)], loss, adagrad(model), sparse=True
    )


WORKLOADS = {make.__name__: make for make in (tiny, mlp, cnn, resnet, gpt, two_tower, shortlist)}
