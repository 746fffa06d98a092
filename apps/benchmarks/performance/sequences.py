"""The sections of docs/performance.md on loops and named axes."""

import tempfile
import time
from pathlib import Path
from statistics import median

from measure import PEER_SETTINGS, Bench, Record, output_of
from tables import duration, table

GROWING = {
    "lstm": "`nn::lstm`",
    "gru": "`nn::gru`",
    "unrolled": "A recurrence over `pick`, unrolled in C++",
    "springs": "Forces by `grad` from an edge list, in `scan`",
    "unrolled_springs": "The same, unrolled in C++",
}


def step_file(bench: Bench, name: str, length: int, batch: int) -> Path:
    path = bench.folder / f"{name}-{length}-{batch}.step"
    output_of(bench.build / "bin/write-workload", path)
    return path


def untuned(bench: Bench, name: str, length: int, batch: int, *flags: str) -> Record:
    return bench.run("bench", step_file(bench, name, length, batch), "--db", bench.no_database, *flags)


def compile_seconds(bench: Bench, name: str, length: int, batch: int) -> float:
    path = step_file(bench, name, length, batch)
    with tempfile.TemporaryDirectory() as cache:
        start = time.monotonic()
        flags = ("-o", cache, "--name", "app", "--db", bench.no_database)
        output_of(bench.command, "compile", path, *flags, HALOGRAD_CACHE=cache)
        return time.monotonic() - start


def middle(rounds: list[list[float]]) -> list[float]:
    """The round with the median ratio of its last time to its first."""
    return sorted(rounds, key=lambda times: times[-1] / times[0])[(len(rounds) - 1) // 2]


def lstm(bench: Bench) -> str:
    def lstm_rounds(batch: int) -> list[list[float]]:
        def peer(*flags: str) -> float:
            return bench.peer("torch", "pytorch/time_lstm.py", 200, batch, *flags, **PEER_SETTINGS)[0]["us"]

        return [
            [untuned(bench, "lstm", 200, batch)["step_us"], min(peer(), peer("--threads=1"))]
            for _ in range(bench.options.rounds)
        ]

    rows = []
    for batch in (16, 1):
        own, peer = middle(bench.once(lstm_rounds, batch))
        seconds = bench.once(compile_seconds, bench, "lstm", 200, batch)
        rows.append([str(batch), duration(own), duration(peer), f"**{peer / own:.2f}**", f"{seconds:.1f} s"])
    return table(["Batch", "halograd", "PyTorch", "Ratio", "Compiling"], rows)


def growth(bench: Bench) -> str:
    def growth_rounds(name: str) -> list[list[Record]]:
        return [[untuned(bench, name, length, 16) for length in (50, 500)] for _ in range(bench.options.rounds)]

    rows = []
    for name, title in GROWING.items():
        rounds = bench.once(growth_rounds, name)
        times = middle([[run["step_us"] for run in pair] for pair in rounds])
        arenas = [run["arena_bytes"] / 1e6 for run in rounds[0]]
        compiling = [f"{bench.once(compile_seconds, bench, name, length, 16):.1f}" for length in (50, 500)]
        rows.append(
            [title, duration(times[0]), f"{times[1] / times[0]:.1f}"]
            + [f"{arenas[0]:.1f} MB", f"{arenas[1] / arenas[0]:.1f}", " and ".join(compiling) + " s"]
        )
    return table(["Step", "Time at 50", "Times that at 500", "Arena at 50", "Times that at 500", "Compiling"], rows)


def named_axis(bench: Bench) -> str:
    def axis_rounds(length: int) -> list[list[float]]:
        return [
            [
                untuned(bench, "encoder", length, 8)["step_us"],
                untuned(bench, "named_encoder", 256, 8, f"--length=time={length}")["step_us"],
            ]
            for _ in range(bench.options.rounds)
        ]

    rows = []
    for length in (32, 100, 256):
        rounds = bench.once(axis_rounds, length)
        fixed, named = middle(rounds)
        rows.append([str(length), duration(fixed), duration(named), f"{median(b / a for a, b in rounds):.2f}"])
    return table(["Tokens", "Compiled for that length", "Compiled for up to 256", "Ratio"], rows)
