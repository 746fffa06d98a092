"""Times y = x W' and its two gradients in one library of matrix products. Prints one JSON object a line."""

import argparse
import json
import statistics
import time
from collections.abc import Callable

Products = Callable[[int, int, int], Callable[[], object]]


def openblas(rows: int, columns: int, depth: int) -> Callable[[], object]:
    """As NumPy ships it."""
    import numpy as np

    x, w, g = (
        np.random.default_rng(0).random(shape, "f") for shape in ((rows, depth), (columns, depth), (rows, columns))
    )
    y, dx, dw = map(np.empty_like, (g, x, w))
    return lambda: (np.matmul(x, w.T, out=y), np.matmul(g, w, out=dx), np.matmul(g.T, x, out=dw))


def mkl(rows: int, columns: int, depth: int) -> Callable[[], object]:
    """As PyTorch ships it."""
    import torch

    x, w, g = torch.rand(rows, depth), torch.rand(columns, depth), torch.rand(rows, columns)
    y, dx, dw = map(torch.empty_like, (g, x, w))
    return lambda: (torch.mm(x, w.T, out=y), torch.mm(g, w, out=dx), torch.mm(g.T, x, out=dw))


def onednn(rows: int, columns: int, depth: int) -> Callable[[], object]:
    """Its inner product, through PyTorch, on tensors that are in its own format already."""
    import torch

    x, g, w = torch.rand(rows, depth).to_mkldnn(), torch.rand(rows, columns).to_mkldnn(), torch.rand(columns, depth)
    own_w, aten = w.to_mkldnn(), torch.ops.aten
    return lambda: (aten.mkldnn_linear(x, own_w), aten.mkldnn_linear_backward(x, g, w, [True, True, False]))


LIBRARIES: dict[str, Products] = {"OpenBLAS": openblas, "MKL": mkl, "oneDNN": onednn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=LIBRARIES)
    parser.add_argument("shapes", nargs="+", help="such as 256x8x512: the rows of x, the rows of W, and their length")
    options = parser.parse_args()
    for shape in options.shapes:
        run = LIBRARIES[options.library](*map(int, shape.split("x")))
        run()
        times: list[float] = []
        end = time.perf_counter() + 0.3
        while len(times) < 3 or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        print(
            json.dumps({"shape": shape, "library": options.library, "us": 1e6 * statistics.median(times)}), flush=True
        )


if __name__ == "__main__":
    main()
