"""The sections of docs/performance.md on large products and real models."""

from statistics import median

from measure import PEER_SETTINGS, Bench, Record
from tables import duration, table

SIDES = [256, 512, 1024, 2048, 4096]
RANK = 8
SOURCE = """#include "halograd/dsl.h"
using namespace halograd;
int main(int argc, char** argv) {{
  return step_main(argc, argv, [] {{
    Step step("products");
    const Tensor x = step.fixed_input("x", {{{rows}, {depth}}});
    const Tensor w = step.fixed_input("w", {{{columns}, {depth}}});
    const Tensor y = linear(x, w);
    const std::vector<Tensor> gradients = grad(sum(y * step.fixed_input("g", y.shape())), {{x, w}});
    step.output("y", y);
    step.output("dx", gradients[0]);
    step.output("dw", gradients[1]);
    return step;
  }});
}}
"""


def products(bench: Bench) -> str:
    def our_microseconds(shape: str) -> float:
        rows, columns, depth = shape.split("x")
        source = bench.folder / f"products-{shape}.cpp"
        source.write_text(SOURCE.format(rows=rows, columns=columns, depth=depth))
        return bench.run("explain", source, "--db", bench.no_database, "--profile", "--time", "0.3s")["time_us"]

    def product_rounds(*shapes: str) -> list[Record]:
        def one_round() -> Record:
            timed = {"halograd": [our_microseconds(shape) for shape in shapes]}
            for library in ("oneDNN", "OpenBLAS", "MKL"):
                lines = bench.peer("torch", "libraries/time_products.py", library, *shapes, **PEER_SETTINGS)
                timed[library] = [line["us"] for line in lines]
            return timed

        return [one_round() for _ in range(bench.options.rounds)]

    rows = []
    for side in SIDES:
        shapes = [(side, side, side), (side, RANK, side), (side, side, RANK)]
        rounds = bench.once(product_rounds, *("x".join(map(str, shape)) for shape in shapes))
        for i, (m, n, k) in enumerate(shapes):
            rates = [f"{6e-3 * m * n * k / median(one[name][i] for one in rounds):.0f}" for name in rounds[0]]
            shares = [
                min(us[i] for name, us in one.items() if name != "halograd") / one["halograd"][i] for one in rounds
            ]
            rows.append([f"{m:,} x {n:,} over {k:,}", *rates, f"**{median(shares):.2f}**"])
    return table(["Product", *rounds[0], "Over the best"], rows)


def real_models(bench: Bench) -> str:
    def tuned_model(name: str) -> Record:
        flags = (*steps[name], "--db", bench.folder / f"{name}.db")
        arena = bench.run("explain", *steps[name], "--db", bench.no_database)["arena_bytes"]
        return bench.run("tune", *flags, "--time", f"{bench.options.tune}s") | {"arena_bytes": arena}

    steps = bench.real_models()
    rows = []
    for name in steps:
        result = bench.once(tuned_model, name)
        usual = result["default_step_us"]
        shares = (f"{result[key] / usual:.3f}" for key in ("plan_step_us", "step_us"))
        changes = f"{result['plans_kept']} of {result['plans_tried']}"
        rows.append([f"`{name}`", duration(usual), f"{result['arena_bytes'] / 1e6:,.0f} MB", changes, *shares])
    heading = ["Model", "Step by default", "Its arena", "Changes of the plan kept", "With those", "With schedules too"]
    return table(heading, rows)
