#!/usr/bin/env python3
"""Trains a model in onert and in halograd on the same raw files, and prints losses and step times as JSON.

It needs PyPI's onert. Both report the time of the training call alone.
"""

import argparse
import json
import subprocess
import time
from pathlib import Path

import numpy as np
from onert.experimental.train import losses, optimizer
from onert.experimental.train.session import TrainSession

HALOGRAD = Path(__file__).resolve().parents[3] / "build/bin/halograd"
Result = tuple[list[float], float]


def in_onert(options: argparse.Namespace) -> Result:
    session = TrainSession(options.model)
    chosen = (optimizer.Adam if options.optimizer == "adam" else optimizer.SGD)(learning_rate=options.rate)
    chosen.nums_trainable_ops = -1
    loss = losses.CategoricalCrossentropy() if options.loss == "cce" else losses.MeanSquaredError()
    session.compile(chosen, loss, batch_size=options.batch)
    native = session.session

    def batches(path: str, dims: list[int]) -> np.ndarray:
        values = np.fromfile(path, np.float32).reshape(-1, int(np.prod(dims[1:])))
        return values[: len(values) // options.batch * options.batch].reshape(-1, options.batch, values.shape[1])

    inputs = batches(options.inputs, native.input_tensorinfo(0).dims)
    targets = batches(options.targets, native.output_tensorinfo(0).dims)
    output = np.zeros_like(targets[0])
    step_losses, seconds = [], 0.0
    for _ in range(options.epochs):
        for x, y in zip(inputs, targets, strict=True):
            native.train_set_input(0, x)
            native.train_set_expected(0, y)
            native.train_set_output(0, output)
            start = time.perf_counter()
            native.train(update_weights=True)
            seconds += time.perf_counter() - start
            step_losses.append(native.train_get_loss(0))
    return step_losses, 1e6 * seconds / len(step_losses)


def in_halograd(options: argparse.Namespace) -> Result:
    flags = {
        "load_input:raw": options.inputs,
        "load_expected:raw": options.targets,
        "batch_size": options.batch,
        "learning_rate": options.rate,
        "optimizer": options.optimizer,
        "loss": options.loss,
        "loss_reduction_type": 1,
        "epoch": options.epochs,
    }
    command = [str(options.command), "train", options.model, "--json", "--no-added-weights", "--untie-weights"]
    command += [f"--{flag}={value}" for flag, value in flags.items()]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return report["losses"], report["step_us"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "inputs", "targets"):
        parser.add_argument(name)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--rate", type=float, default=0.001)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--optimizer", choices=["sgd", "adam"], default="adam")
    parser.add_argument("--loss", choices=["mse", "cce"], default="cce")
    parser.add_argument("--command", type=Path, default=HALOGRAD)
    options = parser.parse_args()
    for name, (step_losses, step_us) in {"onert": in_onert(options), "halograd": in_halograd(options)}.items():
        first, tenth = (float(step_losses[i]) for i in (0, min(9, len(step_losses) - 1)))
        epochs = np.reshape(step_losses, (options.epochs, -1)).mean(axis=1).tolist()
        print(json.dumps({"trainer": name, "first": first, "tenth": tenth, "epochs": epochs, "step_us": step_us}))


if __name__ == "__main__":
    main()
