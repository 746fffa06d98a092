"""Times the LSTM of apps/workloads/sequences.cpp in PyTorch. Prints one JSON object."""

import argparse
import json

import torch
from torch import nn
from workloads import Batch, median_microseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("length", type=int)
    parser.add_argument("batch", type=int)
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    if options.threads:
        torch.set_num_threads(options.threads)
    torch.set_flush_denormal(True)
    body, head = nn.LSTM(6, 128, num_layers=2, batch_first=True), nn.Linear(128, 6)
    optimizer = torch.optim.AdamW([*body.parameters(), *head.parameters()], 1e-3, fused=True)

    def step(batch: Batch) -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(head(body(batch[0])[0].mean(1)), batch[1]).backward()
        optimizer.step()

    batches = [[torch.rand(options.batch, options.length, 6), torch.randint(6, [options.batch])] for _ in range(16)]
    print(json.dumps({"us": median_microseconds(step, batches, warm_up=5, fewest=10), "version": torch.__version__}))


if __name__ == "__main__":
    main()
