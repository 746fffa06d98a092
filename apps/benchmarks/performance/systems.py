"""The section of docs/performance.md on threads without oneTBB, and on WebAssembly."""

from pathlib import Path
from statistics import median

from measure import HERE, SPARSE_INPUTS, Bench, output_of
from tables import duration, table

NATIVE = {"tbb": ((), ("-ltbb",)), "own": (("--own-threads",), ("-pthread",)), "alone": (("--single-threaded",), ())}


def apps_of(bench: Bench, name: str) -> dict[str, tuple[object, ...]]:
    """The command line of each build of time_app.c."""

    def compiled(kind: str, *flags: str) -> Path:
        out = bench.folder / "systems" / kind
        no_tuning = ("--db", bench.folder / "none.db")
        output_of(bench.command, "compile", bench.step(name), "-o", out, "--name", "app", *no_tuning, *flags)
        return out

    apps: dict[str, tuple[object, ...]] = {}
    for kind, (flags, links) in NATIVE.items():
        out = compiled(kind, *flags)
        libraries = (out / "libapp.a", *links, "-lstdc++", "-lm")
        output_of("cc", "-O2", "-I", out, HERE / "time_app.c", *libraries, "-o", out / "app")
        apps[kind] = (out / "app",)
    out = compiled("web", "--target", "wasm-32-wasmrt")
    common = ("-O2", "-fwasm-exceptions", "-I", out)
    if not (out / "runtime.o").exists():
        output_of("em++", *common, "-std=c++20", "-w", "-c", out / "halograd/runtime.cpp", "-o", out / "runtime.o")
    parts = (HERE / "time_app.c", out / "app_table.c", out / "runtime.o", out / "libapp_kernels.a")
    settings = ("-sDEFAULT_TO_CXX", "-sALLOW_MEMORY_GROWTH", "-sSTACK_SIZE=1MB")
    output_of("emcc", *common, *parts, *settings, "-o", out / "app.js")
    return {**apps, "web": ("node", out / "app.js")}


def other_runtimes(bench: Bench) -> str:
    def times_in_turns(name: str) -> list[dict[str, float]]:
        apps = apps_of(bench, name)
        return [{kind: float(output_of(*app)) for kind, app in apps.items()} for _ in range(bench.options.rounds)]

    def row(name: str) -> list[str]:
        rounds = bench.once(times_in_turns, name)
        return [
            f"`{name}`",
            duration(median(one["tbb"] for one in rounds)),
            f"{median(one['own'] / one['tbb'] for one in rounds):.2f}",
            duration(median(one["web"] for one in rounds)),
            f"{median(one['web'] / one['alone'] for one in rounds):.1f}",
        ]

    heading = ["Workload", "With oneTBB", "Own threads, as a multiple", "WebAssembly", "Over one native thread"]
    return table(heading, [row(name) for name in bench.options.only if name not in SPARSE_INPUTS])
