"""The sections of docs/performance.md that train on real data."""

import gzip
import re
from array import array
from pathlib import Path

from measure import Bench, Record, output_of
from tables import duration, table


def last_match(bench: Bench, pattern: str, program: str, *arguments: object) -> tuple[str, ...]:
    """The groups of the last line of an example program's output that matches."""

    def example(*words: object) -> str:
        return output_of(bench.build / "bin" / program, *arguments)

    found = list(re.finditer(pattern, bench.once(example, program, *arguments)))
    if not found:
        raise ValueError(f"{program} printed no line like {pattern}")
    return found[-1].groups()


def examples(bench: Bench) -> str:
    rows = []
    for program, epochs in (("train-mlp", 10), ("train-cnn", 3)):
        (accuracy,) = last_match(bench, r"test accuracy (\S+)% after", program, bench.options.fashion_mnist, epochs)
        rows.append([f"`{program}`", f"Fashion-MNIST, {epochs} epochs", f"{float(accuracy):.1f}% test accuracy"])
    (loss,) = last_match(bench, r"validation loss (\S+) after", "train-gpt", bench.options.text, 2000)
    rows.append(["`train-gpt`", "The text, 2,000 steps", f"Loss {float(loss):.2f} on the last tenth"])
    return table(["Program", "Data", "Result"], rows)


def sparse_examples(bench: Bench) -> str:
    rows = []
    for variant in ("Sum", "Mean"):
        pattern = rf"(?i){variant} +epoch.* entropy (\S+), AUC (\S+); (\d+) ratings"
        entropy, auc, speed = map(float, last_match(bench, pattern, "train-two-tower", bench.options.ratings, 2))
        result = f"Normalised entropy {entropy:.3f}, AUC {auc:.3f}"
        rows.append(["`train-two-tower`", f"`{variant}`", result, f"{speed / 1e6:.1f} million ratings/s"])
    for variant in ("Reduced", "Full"):
        pattern = rf"(?i){variant} +softmax.* perplexity (\S+) .*; (\d+) words"
        perplexity, speed = map(float, last_match(bench, pattern, "train-shortlist", bench.options.pairs, 2000))
        result = f"Full-vocabulary perplexity {perplexity:.1f}"
        rows.append(["`train-shortlist`", f"{variant} softmax", result, f"{round(speed, -2):,.0f} words/s"])
    return table(["Program", "Variant", "Result", "Speed"], rows)


def write_raw_files(dataset: Path, inputs: Path, targets: Path) -> None:
    """Fashion-MNIST's training set, as pixels from 0 to 1 and one-hot rows."""
    pixels = gzip.decompress((dataset / "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((dataset / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    inputs.write_bytes(array("f", (pixel / 255 for pixel in pixels)).tobytes())
    targets.write_bytes(array("f", (label == i for label in labels for i in range(10))).tobytes())


def onert(bench: Bench) -> str:
    inputs, targets = bench.folder / "x.raw", bench.folder / "y.raw"
    if not targets.exists():
        write_raw_files(bench.options.fashion_mnist, inputs, targets)

    def beside_onert(model: Path, *flags: str) -> list[Record]:
        return bench.peer("onert", "onert/beside_onert.py", model, inputs, targets, "--command", bench.command, *flags)

    settings = {
        "Adam 0.001, cross-entropy": [],
        "SGD 0.1, squared error": ["--optimizer=sgd", "--rate=0.1", "--loss=mse"],
    }
    rows = []
    for model in bench.options.models:
        for title, flags in settings.items():
            for run in bench.once(beside_onert, model, *flags):
                epochs = ", ".join(f"{loss:.4f}" for loss in run["epochs"])
                row = [f"`{model.name}`; {title}" if run["trainer"] == "onert" else "", run["trainer"]]
                rows.append(row + [f"{run['first']:.6f}", f"{run['tenth']:.6f}", epochs, duration(run["step_us"])])
    return table(["Model", "Trainer", "Loss of step 1", "Of step 10", "Of each epoch", "A step"], rows)
