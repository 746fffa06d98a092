"""The sections of docs/performance.md that time the benchmark workloads."""

import os
import subprocess
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

from measure import ROOT, SPARSE_INPUTS, Bench, Record, records_of, write_random
from tables import duration, table

BATCHES = {"tiny": 32, "mlp": 64, "cnn": 64, "resnet": 32, "gpt": 12, "two_tower": 256, "shortlist": 16}


def after_tuning(bench: Bench, take: Callable[[str], Any]) -> dict[str, Any]:
    """A measurement of each workload, once all are tuned."""
    for name in bench.options.only:
        bench.once(bench.tune, name)
    return {name: bench.once(take, name) for name in bench.options.only}


def fastest_peer(one_round: Record) -> Record:
    return min(one_round["peers"], key=lambda peer: peer["us"])


def ratio(one_round: Record, key: str = "tuned_us") -> float:
    return fastest_peer(one_round)["us"] / one_round[key]


def median_round(rounds: list[Record], key: str) -> Record:
    return sorted(rounds, key=lambda one: ratio(one, key))[(len(rounds) - 1) // 2]


def step_time(bench: Bench) -> str:
    rows = []
    tuned, default = [], []
    races = after_tuning(bench, bench.race)
    for name, rounds in races.items():
        profile = bench.once(bench.profile, name)
        middle = median_round(rounds, "tuned_us")
        peer = fastest_peer(middle)
        tuned.append(ratio(middle))
        default.append(ratio(median_round(rounds, "default_us"), "default_us"))
        rows.append(
            [
                f"`{name}`",
                duration(middle["tuned_us"]),
                f"{duration(peer['us'])}, {peer['peer']}",
                f"**{tuned[-1]:.2f}**",
                f"{min(map(ratio, rounds)):.2f} to {max(map(ratio, rounds)):.2f}",
                f"{default[-1]:.2f}",
                f"{profile['gflops'] / profile['peak_gflops']:.0%} of {profile['peak_gflops']:.0f}",
                f"{profile['time_us'] / profile['roofline_us']:.1f}",
            ]
        )
    rows.append(
        ["Geometric mean", "", "", f"**{geometric_mean(tuned):.2f}**", "", f"{geometric_mean(default):.2f}", "", ""]
    )
    heading = ["Workload", "halograd", "Fastest peer", "Ratio", "Range of the rounds", "Ratio untuned"]
    versions = sorted({peer["version"] for rounds in races.values() for peer in rounds[0]["peers"]})
    heading += ["Share of peak GFLOP/s", "Time over roofline"]
    return f"{table(heading, rows)}\n\nThe peers were {', '.join(versions[:-1])} and {versions[-1]}."


def size(bench: Bench) -> str:
    def row(name: str, app: Record) -> list[str]:
        return [
            f"`{name}`",
            f"{app['bytes'] / 1e3:,.0f} kB",
            f"{app['peak_bytes'] / 1e6:,.1f} MB",
            f"{app['torch_peak_bytes'] / 1e6:,.0f} MB",
            f"{app['compile_s']:.1f} s",
            f"{bench.once(bench.tune, name)['seconds']:.0f} s",
        ]

    rows = [row(name, app) for name, app in after_tuning(bench, bench.app).items()]
    return table(["Workload", "App", "Its peak memory", "PyTorch's", "Compiling", "Tuning"], rows)


def autoschedulers(bench: Bench) -> str:
    def cell(kernels: list[Record], scheduler: str) -> str:
        done = [kernel for kernel in kernels if "us" in kernel[scheduler]]
        if not done:
            return "failed"
        ratios = [kernel[scheduler]["us"] / kernel["us"] for kernel in done]
        failed = f"; {len(kernels) - len(done)} failed" if len(done) < len(kernels) else ""
        return f"{geometric_mean(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f}{failed})"

    rows = []
    for name, kernels in after_tuning(bench, bench.autoschedulers).items():
        share = sum(kernel["share"] for kernel in kernels)
        rows.append([f"`{name}`", f"{share:.0%}", cell(kernels, "Adams2019"), cell(kernels, "Li2018")])
    return table(["Workload", "The kernels' share of the step", "Adams2019", "Li2018"], rows)


def batch_size(bench: Bench) -> str:
    def growth(name: str) -> list[float]:
        small, large = (bench.halograd("bench", name, "--batch-size", n * BATCHES[name], tuned=False) for n in (1, 10))
        return [large[key] / small[key] for key in ("step_us", "arena_bytes")]

    def median_growth(name: str) -> list[float]:
        return sorted(growth(name) for _ in range(bench.options.rounds))[(bench.options.rounds - 1) // 2]

    resizable = [name for name in bench.options.only if name != "shortlist"]  # its `unique` fixes the batch size
    rows = [[f"`{name}`", *(f"{factor:.1f}" for factor in bench.once(median_growth, name))] for name in resizable]
    return table(["Workload", "Time, as a multiple", "Arena, as a multiple"], rows)


def peak_bytes(*command: object) -> int:
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), process.args)
    return 1024 * usage.ru_maxrss


def with_rows(bench: Bench, rows: int) -> Record:
    """Measures two_tower, built from the workloads' source with another number of rows."""
    before, after = (ROOT / "apps/workloads/workloads.cpp").read_text().split("1'000'000")
    build = '[] { return workloads::by_name("two_tower"); }'
    main = f"int main(int argc, char** argv) {{ return halograd::step_main(argc, argv, {build}); }}"
    source, data, first, last = (bench.folder / f"rows.{end}" for end in ("cpp", "safetensors", "first", "last"))
    source.write_text(f"{before}{rows}{after}{main}\n")
    write_random(data, {name: (shape, ids and rows) for name, (shape, ids) in SPARSE_INPUTS["two_tower"].items()}, 2048)
    flags, environment = (source, "--data", data, "--db", bench.no_database, "--json"), f"-I{ROOT}"

    def run(command: str, *more: object) -> Record:
        return records_of(bench.command, command, *flags, *more, CXXFLAGS=environment)[-1]

    memory = run("explain")
    result = {"step_us": median(run("bench")["step_us"] for _ in range(bench.options.rounds))}
    run("train", "--epochs", 0, "--save", first)
    train = (bench.command, "train", *flags, "--weights", first, "--save", last)
    result["peak_bytes"] = peak_bytes("env", f"CXXFLAGS={environment}", *train)
    first.unlink()
    last.unlink()
    return result | {"bytes": memory["weights_bytes"] + memory["progress_bytes"]}


def table_size(bench: Bench) -> str:
    def row(rows: int) -> list[str]:
        result = bench.once(with_rows, bench, rows)
        sizes = (f"{result[key] / 1e6:,.0f} MB" for key in ("bytes", "peak_bytes"))
        return [f"{rows:,}", duration(result["step_us"]), *sizes]

    heading = ["Rows of each table", "Step", "Tables and optimizer state", "Peak memory"]
    return table(heading, [row(rows) for rows in bench.options.rows])


def ranks(bench: Bench) -> str:
    data = bench.folder / "images.safetensors"

    def examples_a_microsecond(count: int, split: bool) -> float:
        launcher = ("mpirun", "-n", count, "--bind-to", "none", "--oversubscribe", "--allow-run-as-root")
        flags = ("--data", data, "--db", bench.no_database, "--threads", 1, "--epochs", 4, "--json")
        train = (bench.command, "train", bench.step("cnn"), *flags, *["--split-batch"] * split)
        return BATCHES["cnn"] * (1 if split else count) / records_of(*launcher, *train)[-1]["step_us"]

    def speedups(split: bool) -> list[float]:
        write_random(data, {"x": ([BATCHES["cnn"], 1, 28, 28], None), "label": ([BATCHES["cnn"]], 10)}, 32)
        return [
            examples_a_microsecond(2, split) / examples_a_microsecond(1, False) for _ in range(bench.options.rounds)
        ]

    titles = {False: "A batch of 64", True: "Half of a batch of 64 (`--split-batch`)"}
    rows = [[title, ", ".join(f"{x:.2f}" for x in bench.once(speedups, split))] for split, title in titles.items()]
    return table(["Each rank takes", "Ratio in each round"], rows)


def opencl(bench: Bench) -> str:
    step = (bench.step("mlp"), "--target", "opencl")

    def search(exported: bool) -> list[str]:
        database, trials = ("--db", bench.folder / f"opencl-{exported}.db"), bench.folder / "trials"
        if exported:
            bench.run("tune", *step, *database, "--export-trials", trials, "--trials", 8)
            subprocess.run([trials / "run"], check=True, stdout=subprocess.DEVNULL)
        result = bench.run("tune", *database, *(("--import-trials", trials) if exported else (*step, "--time", "75s")))
        ratio = bench.run("bench", *step, *database, "--against", bench.no_database)["ratio"]
        return [str(result["measured"]), f"{ratio:.2f}"]

    titles = {
        False: "`tune --time 75s`",
        True: "`tune --export-trials DIR --trials 8`, `DIR/run` and `tune --import-trials DIR`",
    }
    rows = [[title, *bench.once(search, exported)] for exported, title in titles.items()]
    return table(["Tuned by", "Schedules measured", "Step time over the default's"], rows)
