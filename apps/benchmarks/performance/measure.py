"""Runs the programs whose figures stand in docs/performance.md."""

import argparse
import functools
import json
import os
import random
import shlex
import struct
import subprocess
import sys
import tempfile
import time
import zipfile
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
Record = dict[str, Any]

WORKLOADS = ["tiny", "mlp", "cnn", "resnet", "gpt", "two_tower", "shortlist"]
PEERS = {
    "torch": ["torch==2.14.1", "numpy"],
    "jax": ["jax==0.10.2", "numpy"],
    "onnxruntime": ["onnxruntime-training-cpu==1.19.2", "onnx==1.16.2", "numpy<2", "torch==2.14.1"],
    "onert": ["onert==0.1.0", "numpy"],
}
# Each peer at its best: its heap is never given back, and its threads do not sleep between steps.
PEER_SETTINGS = {
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 32),
    "MALLOC_TOP_PAD_": str(1 << 28),
    "KMP_BLOCKTIME": "200",
}
# The sparse workloads get 256 batches of ids, as their peers do, so that the rows do not stay in cache.
SPARSE_INPUTS: dict[str, dict[str, tuple[list[int], int | None]]] = {
    "two_tower": {"user": ([256, 16], 10**6), "item": ([256, 16], 10**6), "click": ([256], None)},
    "shortlist": {name: ([16, 16], 32_000) for name in ("source", "previous", "next")},
}
SPARSE_STATE: dict[str, dict[str, tuple[list[int], int | None]]] = {"shortlist": {"lexicon": ([32_000, 10], 32_000)}}


def output_of(*command: object, **environment: str) -> str:
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"} | environment
    return subprocess.run(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True, env=environment
    ).stdout


def records_of(*command: object, **environment: str) -> list[Record]:
    """The lines of JSON that a command prints. onert prints its settings among them."""
    return [json.loads(line) for line in output_of(*command, **environment).splitlines() if line.startswith("{")]


def write_random(path: Path, tensors: dict[str, tuple[list[int], int | None]], copies: int) -> None:
    """Safetensors of ids below each tensor's limit, or without one, of floats below 1."""
    draws = random.Random(0)
    header = {}
    data = b""
    for name, ((rows, *inner), limit) in tensors.items():
        count = functools.reduce(int.__mul__, inner, copies * rows)
        values = (
            array("i", draws.choices(range(limit), k=count)).tobytes()
            if limit
            else array("f", (draws.random() for _ in range(count))).tobytes()
        )
        place = [len(data), len(data) + len(values)]
        header[name] = {"dtype": "I32" if limit else "F32", "shape": [copies * rows, *inner], "data_offsets": place}
        data += values
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


class Bench:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.folder: Path = options.folder.resolve()
        self.build: Path = options.build.resolve()
        self.command = self.build / "bin/halograd"
        self.database = self.folder / "tuning.db"
        self.no_database = self.folder / "none.db"
        self.results_file = self.folder / "results.json"
        self.results: Record = json.loads(self.results_file.read_text()) if self.results_file.exists() else {}

    def once(self, take: Callable[..., Any], *arguments: object) -> Any:
        """A measurement, which is taken only if the folder does not have it from an earlier run."""
        key = " ".join([take.__name__, *(str(argument) for argument in arguments if argument is not self)])
        if key not in self.results:
            print(f"measuring {key}", file=sys.stderr)
            self.results[key] = take(*arguments)
            self.results_file.with_suffix(".new").write_text(json.dumps(self.results, indent=1))
            self.results_file.with_suffix(".new").replace(self.results_file)
        return self.results[key]

    def step(self, name: str) -> Path:
        return self.build / f"steps/{name}.step"

    def real_models(self) -> dict[str, list[str]]:
        """The arguments for each model of --steps."""
        lines = self.options.steps.read_text().splitlines() if self.options.steps else []
        return {name: arguments for name, *arguments in (shlex.split(line) for line in lines if line.strip())}

    def run(self, *arguments: object) -> Record:
        """Runs halograd, and returns its JSON. An interrupted run is no measurement."""
        result = records_of(self.command, *arguments, "--json")[-1]
        if result.get("interrupted"):
            raise KeyboardInterrupt
        return result

    def halograd(self, command: str, name: str, *flags: object, tuned: bool = True) -> Record:
        """Runs a command on a workload, with the data that it needs."""
        data, weights = (self.folder / f"{name}.{kind}.safetensors" for kind in ("data", "weights"))
        if name in SPARSE_INPUTS:
            write_random(data, SPARSE_INPUTS[name], 256)
            flags += ("--data", data)
        if name in SPARSE_STATE:
            write_random(weights, SPARSE_STATE[name], 1)
            flags += ("--weights", weights, "--partial")
        return self.run(command, self.step(name), "--db", self.database if tuned else self.no_database, *flags)

    def peer(self, package: str, script: str, *arguments: object, **environment: str) -> list[Record]:
        python = getattr(self.options, package)
        if python is None:
            target = self.folder / "packages" / package
            if not target.exists():
                output_of(sys.executable, "-m", "pip", "install", "--quiet", "--target", target, *PEERS[package])
            environment["PYTHONPATH"] = str(target)
        return records_of(python or sys.executable, HERE.parent / script, *arguments, **environment)

    def tune(self, name: str) -> Record:
        start = time.monotonic()
        self.halograd("tune", name, "--time", f"{self.options.tune}s")
        return {"seconds": time.monotonic() - start}

    def race(self, name: str) -> list[Record]:
        def one_round() -> Record:
            peers = self.peer("jax", "jax/time_jax.py", name, **PEER_SETTINGS)
            peers += self.peer("onnxruntime", "onnxruntime/time_onnxruntime.py", name, **PEER_SETTINGS)
            for mode in ("eager", "serial", "compile"):
                peers += self.peer("torch", "pytorch/time_pytorch.py", name, "--mode", mode, **PEER_SETTINGS)
            return {
                "peers": peers,
                "tuned_us": self.halograd("bench", name)["step_us"],
                "default_us": self.halograd("bench", name, tuned=False)["step_us"],
            }

        return [one_round() for _ in range(self.options.rounds)]

    def profile(self, name: str) -> Record:
        profile = self.halograd("explain", name, "--profile")
        return {key: profile[key] for key in ("gflops", "peak_gflops", "time_us", "roofline_us")}

    def app(self, name: str) -> Record:
        """Compiles and links the step as a user would, and runs it for its memory."""
        out = self.folder / name
        with tempfile.TemporaryDirectory() as cache:
            start = time.monotonic()
            flags = ("-o", out, "--name", "app", "--db", self.database)
            output_of(self.command, "compile", self.step(name), *flags, HALOGRAD_CACHE=cache)
            seconds = time.monotonic() - start
        output_of("cc", "-O2", "-c", "-I", ROOT / "backends/runtime/include", HERE / "app.c", "-o", out / "app.o")
        output_of("c++", "-s", out / "app.o", out / "libapp.a", "-ltbb", "-o", out / "app")
        return {
            "compile_s": seconds,
            "bytes": (out / "app").stat().st_size,
            "peak_bytes": 1024 * int(output_of(out / "app")),
            "torch_peak_bytes": self.peer("torch", "pytorch/time_pytorch.py", name)[0]["peak_bytes"],
        }

    def autoschedulers(self, name: str) -> list[Record]:
        output_of("cmake", "--build", self.build, "--target", "autoschedulers")
        program = self.build / "bin/autoschedulers"
        return records_of(program, self.step(name), "--db", self.database, "--plugins", *self.plugins())

    def plugins(self) -> list[Path]:
        """They come from Halide's wheel, of which the build keeps only the library."""
        folder = self.folder / "packages/halide"
        if not any(folder.glob("*.whl")):
            wanted = ("--only-binary", ":all:", "--python-version", "3.11", "halide==21.0.0")
            output_of(sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder, *wanted)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            names = [name for name in wheel.namelist() if name.endswith(("_adams2019.so", "_li2018.so"))]
            return [Path(wheel.extract(name, folder)) for name in names]
