"""Learns to tell a sine wave from a square one of the same power, at any length."""

import numpy as np
from binding import Array, Model

random = np.random.default_rng(0)


def examples(length: int) -> tuple[Array, Array]:
    label = random.integers(0, 2, 32)
    sine = np.sin(np.arange(length) * random.uniform(0.5, 1, (32, 1)) + random.uniform(0, 6, (32, 1)))
    return np.where(label[:, None] == 1, np.sign(sine) / np.sqrt(2), sine)[..., None], label


with Model("out/libwaves.so", "waves", seed=1) as model:
    print(model.describe("train"))
    for _ in range(300):
        x, label = examples(int(random.integers(20, 65)))
        model.call("train", x=x, label=label)
    x, label = examples(50)
    print("right:", np.sum(model.call("predict", x=x)["guess"] == label), "of 32")
    model.save("waves.safetensors")
