"""Times the workloads in PyTorch, and prints them beside halograd's report.json.

A step is timed as halograd's is: the batch comes from ordinary host memory, and the loss goes back to it.
Products and convolutions have the precision that halograd's have.
"""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor
from workloads import WORKLOADS, Batch, Workload, median_microseconds

Step = Callable[[Batch], float]


def trainer(work: Workload, captured: bool) -> Callable[[Batch], Tensor]:
    optimizer = work.optimizer(captured)

    def train(batch: Batch) -> Tensor:
        optimizer.zero_grad()
        loss = work.loss(*batch)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return train


def eager(work: Workload, device: str) -> Step:
    train = trainer(work, captured=False)
    return lambda batch: float(train([tensor.to(device) for tensor in batch]))


class Graphed:
    """A step as a CUDA graph. It keeps `train`, since the graph refers to the optimizer's state."""

    def __init__(self, work: Workload, device: str) -> None:
        self.train = trainer(work, captured=True)
        self.inputs = [tensor.to(device) for tensor in work.batch()]
        # Whatever is made at the first call, such as that state, must exist before the capture.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.train(self.inputs)
        torch.cuda.current_stream().wait_stream(side)
        work.model.zero_grad()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.loss = self.train(self.inputs)

    def __call__(self, batch: Batch) -> float:
        for place, tensor in zip(self.inputs, batch, strict=True):
            place.copy_(tensor, non_blocking=True)
        self.graph.replay()
        return float(self.loss)


def microseconds(name: str, make_step: Callable[[Workload, str], Step], device: str, precision: str) -> float | None:
    """The median step, or None if PyTorch cannot run it this way."""
    torch.manual_seed(0)
    work = WORKLOADS[name]()
    if precision == "bf16":
        # A graph cannot keep the weights that autocast would cache.
        work.loss = torch.autocast(device, torch.bfloat16, cache_enabled=False)(work.loss)
    if make_step is Graphed and (work.sparse or device == "cpu"):
        return None  # the shapes of sparse steps depend on the ids
    try:
        work.model.to(device)
        return median_microseconds(make_step(work, device), [work.batch() for _ in range(3)], warm_up=9, fewest=5)
    except (RuntimeError, TypeError) as error:
        print(f"{name}: {error}", file=sys.stderr)
        return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("report", type=Path)
    parser.add_argument("--precision", choices=["f32", "tf32", "bf16"], default="f32")
    options = parser.parse_args()
    path = options.report
    report = json.loads(path.read_text())
    device = "cpu" if report["hardware"]["isa"] == "opencl-cpu" else "cuda"
    if device == "cuda" and not torch.cuda.is_available():
        print("PyTorch finds no GPU, so it was not timed.")
        return
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = options.precision != "f32"
    torch.sparse.check_sparse_tensor_invariants.disable()
    report["pytorch"] = torch.__version__
    gpu = report["hardware"]["name"]
    print(f"\nMicroseconds a step on {gpu} in {options.precision}, with PyTorch {torch.__version__}")
    print(f"{'':10}{'halograd':>12}{'eager':>12}{'CUDA graph':>12}")
    for line in report["steps"]:
        if line["name"] in WORKLOADS:
            line["pytorch_eager_us"] = microseconds(line["name"], eager, device, options.precision)
            line["pytorch_graph_us"] = microseconds(line["name"], Graphed, device, options.precision)
        times = (line.get(key) for key in ("step_us", "pytorch_eager_us", "pytorch_graph_us"))
        print(f"{line['name']:10}" + "".join(f"{'-' if us is None else round(us, 1):>12}" for us in times), flush=True)
        path.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
