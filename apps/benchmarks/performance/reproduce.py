#!/usr/bin/env python3
"""Measures and prints the tables of docs/performance.md, which also says what each section needs and how long it takes.

Run it after ./dev build, on an idle machine. FOLDER keeps each finished measurement, so a stopped run continues.
"""

import argparse
import hashlib
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import cost_model
import large
import search
import sequences
import speed
import systems
import training
from measure import ROOT, WORKLOADS, Bench, output_of

PAGE = ROOT / "docs/performance.md"
# Each section's table, and the options without a default that it needs.
SECTIONS: dict[str, tuple[Callable[[Bench], str], list[str]]] = {
    "step-time": (speed.step_time, []),
    "size": (speed.size, []),
    "autoschedulers": (speed.autoschedulers, []),
    "batch-size": (speed.batch_size, []),
    "products": (large.products, []),
    "real-models": (large.real_models, ["steps"]),
    "lstm": (sequences.lstm, []),
    "growth": (sequences.growth, []),
    "named-axis": (sequences.named_axis, []),
    "table-size": (speed.table_size, []),
    "sparse-examples": (training.sparse_examples, ["ratings", "pairs"]),
    "examples": (training.examples, ["text"]),
    "ranks": (speed.ranks, []),
    "other-runtimes": (systems.other_runtimes, []),
    "onert": (training.onert, ["models"]),
    "opencl": (speed.opencl, []),
    "unmeasured": (search.unmeasured, []),
    "guided-search": (search.guided_search, []),
    "ranking": (cost_model.ranking, []),
    "hardware-tokens": (cost_model.hardware_tokens, []),
    "sparse-ranking": (cost_model.sparse_ranking, []),
    "gpu-ranking": (cost_model.gpu_ranking, ["gpu_records"]),
    "model-speed": (cost_model.model_speed, []),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, help="[all whose data is given]")
    parser.add_argument("--write", action="store_true", help="also replace those sections' tables in the page")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS, help="the workloads [all]")
    parser.add_argument("--tune", type=int, default=300, metavar="SECONDS", help="for each workload [300]")
    parser.add_argument("--rounds", type=int, default=3, help="of timing in turns [3]")
    parser.add_argument("--rows", nargs="+", type=int, default=[10**6, 10**7], help="for table-size [1 and 10 million]")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    for package in ("torch", "jax", "onnxruntime", "onert"):
        parser.add_argument(f"--{package}", metavar="PYTHON", help="one that has it [installed from PyPI into FOLDER]")
    data = parser.add_argument_group("data")
    data.add_argument("--fashion-mnist", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    data.add_argument("--text", type=Path, help="for train-gpt")
    data.add_argument("--ratings", type=Path, help="for train-two-tower")
    data.add_argument("--pairs", type=Path, help="for train-shortlist")
    data.add_argument("--models", nargs="+", type=Path, help="classifiers of 784 pixels, to train beside onert")
    data.add_argument("--steps", type=Path, help="real models, a line each: a name, and then halograd's arguments")
    data.add_argument("--gpu-records", nargs="+", type=Path, help="gzipped tuning records from several GPUs")
    options = parser.parse_args()
    if options.rounds < 1 or options.tune < 1:
        parser.error("--rounds and --tune must be at least 1")
    if options.write and options.only != WORKLOADS:
        parser.error("--write needs all workloads")
    if not (options.build / "bin/halograd").exists():
        parser.error(f"{options.build} has no bin/halograd; run ./dev build")
    possible = []
    for name in options.sections or SECTIONS:
        missing = " and ".join(f"--{need}".replace("_", "-") for need in SECTIONS[name][1] if not vars(options)[need])
        if not missing:
            possible.append(name)
        elif options.sections:
            parser.error(f"{name} needs {missing}")
        else:
            print(f"leaving out {name}, which needs {missing}", file=sys.stderr)
    options.sections = possible
    return options


def replace_table(section: str, isa: str, text: str) -> None:
    """A section may have a table for each instruction set, which its opening comment then names."""
    parts = re.split(rf"(?s)(<!-- {section}(?: {re.escape(isa)})? -->\n).*?(?=<!-- end -->)", PAGE.read_text())
    if len(parts) != 3:
        raise ValueError(f"{PAGE} needs one table between <!-- {section} {isa} --> and <!-- end -->")
    PAGE.write_text(f"{parts[0]}{parts[1]}{text}\n{parts[2]}")


def main() -> None:
    options = parse_options()
    options.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(options)
    machine, compiler = bench.run("hardware"), output_of("c++", "--version").splitlines()[0]
    conditions = {"command": hashlib.sha256(bench.command.read_bytes()).hexdigest()}
    conditions |= {"processor": machine["processor"], "tune": options.tune, "rounds": options.rounds}
    if bench.results.setdefault("conditions", conditions) != conditions:
        sys.exit(f"{bench.results_file} is from another build, machine, --tune or --rounds; give a new folder")

    hardware = machine["hardware"]
    processor = f"{hardware['threads']} threads of {hardware['name']} ({hardware['isa']})"
    for section in options.sections:
        text = f"{SECTIONS[section][0](bench)}\n\nMeasured on {processor}, with {compiler}."
        print(f"## {section}\n\n{text}\n", flush=True)
        if options.write:
            replace_table(section, hardware["isa"], text)


if __name__ == "__main__":
    try:
        main()
    except (subprocess.CalledProcessError, OSError, ValueError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("interrupted; the same command continues from here")
