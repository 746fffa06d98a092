#!/usr/bin/env python3
"""Prints the share of an Arm core's multiply-add peak that the inner loops of steps' products reach in llvm-mca.

The figures are simulated: llvm-mca assumes that every load hits the first cache and that every branch is predicted.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CORES = ("cortex-a55", "cortex-a76", "neoverse-n1")


def is_multiply_add(instruction: str) -> bool:
    return instruction.startswith("fmla") and ".4s" in instruction


def inner_loop(assembly: str) -> list[str]:
    """The loop without inner branches that has the most multiply-adds. It tests no factor for zero."""
    loops = []
    for label, block in re.findall(r"(?ms)^(\.LBB\w+):(.*?)(?=^\.L)", assembly):
        lines = [line.split("//")[0].strip() for line in block.splitlines()]
        lines = [line for line in lines if line and not line.startswith(".")]
        ends = [i for i, line in enumerate(lines) if line.endswith(label)]
        if ends and not any(line.startswith("fcm") for line in lines[: ends[0]]):
            loops.append([line.replace(label, "start") for line in lines[: ends[0] + 1]])
    return max(loops, key=lambda loop: sum(map(is_multiply_add, loop)), default=[])


def multiply_adds_in_a_cycle(loop: list[str], core: str, mca: str) -> float:
    turns = 200
    report = subprocess.run(
        [mca, "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={turns}", "--json"],
        input="\n".join(["start:", *loop]),
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    cycles: int = json.loads(report)["CodeRegions"][0]["SummaryView"]["TotalCycles"]
    return turns * sum(map(is_multiply_add, loop)) / cycles


def shares(step: Path, core: str, options: argparse.Namespace) -> tuple[float, float]:
    """Of the kernel with the most operations, and of all products together, weighted by their operations."""
    independent = [f"fmla v{i}.4s, v30.4s, v31.4s" for i in range(28)]
    by_lane = [f"fmla v{i}.4s, v30.4s, v31.s[0]" for i in range(28)]
    peak = max(multiply_adds_in_a_cycle(loop, core, options.mca) for loop in (independent, by_lane))
    with tempfile.TemporaryDirectory() as folder:
        machine = [str(step), "--hardware", core, "--db", f"{folder}/halograd.db", "--json"]
        if options.predicted:
            subprocess.run([options.command, "tune", *machine, "--trials", "0"], capture_output=True, check=True)
        command = [options.command, "explain", *machine, "--dump", folder]
        flops: Counter[int] = Counter()
        for row in json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)["kernels"]:
            if row["type"] == "contraction":
                flops[row["kernel"]] += row["flops"]
        share = {}
        for kernel, _ in flops.most_common():
            loop = inner_loop((Path(folder) / f"kernel{kernel}.s").read_text())
            if any(map(is_multiply_add, loop)):
                share[kernel] = multiply_adds_in_a_cycle(loop, core, options.mca) / peak
            if options.loops:
                counts = dict(Counter(line.split()[0] for line in loop))
                print(f"{core} kernel {kernel}: {flops[kernel] / flops.total():.0%} of the work, ", end="")
                print(f"{share.get(kernel, 0):.0%} of the peak of {peak:.2f}, {counts}")
    time = sum(flops[kernel] / part for kernel, part in share.items())
    return share.get(flops.most_common(1)[0][0], 0), sum(flops[kernel] for kernel in share) / time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="+", type=Path)
    parser.add_argument("--cores", nargs="+", default=CORES)
    parser.add_argument("--command", default=ROOT / "build/bin/halograd")
    parser.add_argument("--mca", default="llvm-mca-22")
    parser.add_argument("--predicted", action="store_true", help="take the schedules of tune --trials 0")
    parser.add_argument("--loops", action="store_true", help="also print each kernel's instructions")
    parser.add_argument("--least", type=float, default=0, help="fail if a step's main product has a lower share")
    options = parser.parse_args()
    print("| Step | " + " | ".join(f"{core}: main, all" for core in options.cores) + " |")
    lowest = 1.0
    for step in options.steps:
        row = [shares(step, core, options) for core in options.cores]
        print(f"| {step.stem} | " + " | ".join(f"{first:.0%}, {whole:.0%}" for first, whole in row) + " |", flush=True)
        lowest = min(lowest, *(first for first, _ in row))
    if lowest < options.least:
        raise SystemExit(f"a main product reaches only {lowest:.0%} of the peak")


if __name__ == "__main__":
    main()
