"""Times the steps of apps/workloads in PyTorch, on the processor. Prints one JSON object a line."""

import argparse
import json
import resource

import torch
from workloads import WORKLOADS, Batch, Workload, median_microseconds


def microseconds(work: Workload, compiled: bool) -> float:
    """The median step."""

    def in_fastest_layout(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.contiguous(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor

    for parameter in work.model.parameters():
        parameter.data = in_fastest_layout(parameter.data)
    optimizer = work.optimizer(False)
    loss_of = torch.compile(work.loss) if compiled else work.loss

    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        loss_of(*batch).backward()
        optimizer.step()

    # With few batches, the rows of sparse tables would stay in cache.
    batches = [list(map(in_fastest_layout, work.batch())) for _ in range(256 if work.sparse else 16)]
    return median_microseconds(step, batches, warm_up=5, fewest=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list(WORKLOADS))
    parser.add_argument("--mode", choices=["eager", "serial", "compile"], default="eager")
    options = parser.parse_args()
    if options.mode == "serial":
        torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()
    peer = {"eager": "PyTorch", "serial": "PyTorch, one thread", "compile": "`torch.compile`"}[options.mode]
    for name in options.names:
        torch.manual_seed(0)
        work = WORKLOADS[name]()
        if options.mode == "compile" and work.sparse:
            continue  # it does not compile sparse gradients
        step = microseconds(work, options.mode == "compile")
        peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        version = f"PyTorch {torch.__version__}"
        print(json.dumps({"name": name, "peer": peer, "version": version, "us": step, "peak_bytes": peak}), flush=True)


if __name__ == "__main__":
    main()
