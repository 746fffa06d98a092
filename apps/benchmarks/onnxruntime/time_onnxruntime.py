"""Times the two MLPs of apps/workloads in ONNX Runtime's training API. Prints one JSON object a line.

Its SGD has no momentum, so `mlp` does a little less here than in halograd.
"""

import argparse
import itertools
import json
import logging
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.training import api, artifacts


@dataclass
class Mlp:
    widths: list[int]
    activation: str
    batch: int
    classifies: bool  # with cross-entropy and SGD, or else with a squared error and Adam


WORKLOADS = {"tiny": Mlp([16, 64, 64, 4], "Tanh", 32, False), "mlp": Mlp([784, 256, 128, 10], "Relu", 64, True)}


def model_of(work: Mlp, random: np.random.Generator) -> onnx.ModelProto:
    nodes, weights, value = [], [], "x"
    for layer, (before, after) in enumerate(itertools.pairwise(work.widths)):
        if layer > 0:
            nodes.append(helper.make_node(work.activation, [value], [f"hidden{layer}"]))
            value = f"hidden{layer}"
        for name, shape in ((f"weight{layer}", (after, before)), (f"bias{layer}", (after,))):
            weights.append(numpy_helper.from_array(random.uniform(-1, 1, shape).astype("f") / before**0.5, name))
        nodes.append(helper.make_node("Gemm", [value, f"weight{layer}", f"bias{layer}"], [f"sum{layer}"], transB=1))
        value = f"sum{layer}"
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [work.batch, work.widths[0]])
    y = helper.make_tensor_value_info(value, TensorProto.FLOAT, [work.batch, work.widths[-1]])
    graph = helper.make_graph(nodes, "mlp", [x], [y], weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])


def microseconds(work: Mlp, threads: int, folder: Path) -> float:
    """The median step."""
    random = np.random.default_rng(0)
    model = model_of(work, random)
    artifacts.generate_artifacts(
        model,
        requires_grad=[weight.name for weight in model.graph.initializer],
        loss=artifacts.LossType.CrossEntropyLoss if work.classifies else artifacts.LossType.MSELoss,
        optimizer=artifacts.OptimType.SGD if work.classifies else artifacts.OptimType.AdamW,
        artifact_directory=folder,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    state = api.CheckpointState.load_checkpoint(folder / "checkpoint")
    module = api.Module(folder / "training_model.onnx", state, session_options=options)
    optimizer = api.Optimizer(folder / "optimizer_model.onnx", module)

    def batch() -> tuple[np.ndarray, np.ndarray]:
        x, outputs = random.random((work.batch, work.widths[0]), "f"), work.widths[-1]
        return x, random.integers(outputs, size=work.batch) if work.classifies else random.random(
            (work.batch, outputs), "f"
        )

    warm_up = 5
    times: list[float] = []
    end = time.perf_counter() + 1
    for x, wanted in itertools.cycle([batch() for _ in range(16)]):
        start = time.perf_counter()
        module(x, wanted)
        optimizer.step()
        module.lazy_reset_grad()
        times.append(time.perf_counter() - start)
        if len(times) >= warm_up + 10 and start > end:
            break
    return 1e6 * statistics.median(times[warm_up:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="of workloads; those that are no MLP are passed over")
    logging.disable(logging.INFO)
    for name in filter(WORKLOADS.__contains__, parser.parse_args().names):
        for threads, peer in ((0, "ONNX Runtime"), (1, "ONNX Runtime, one thread")):
            with tempfile.TemporaryDirectory() as folder:
                step = microseconds(WORKLOADS[name], threads, Path(folder))
            version = f"ONNX Runtime {onnxruntime.__version__}"
            print(json.dumps({"name": name, "peer": peer, "version": version, "us": step}), flush=True)


if __name__ == "__main__":
    main()
