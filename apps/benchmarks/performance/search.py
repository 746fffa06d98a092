"""The sections of docs/performance.md on what the cost model gains for a search."""

import time
from collections import defaultdict
from statistics import geometric_mean

from measure import SPARSE_INPUTS, Bench, Record
from tables import table

SLOWEST_KERNELS = 5
# A search without the model continues from its smaller budget. One with it starts afresh, as a user's would.
BUDGETS = [("model", 0), ("model", 8), ("none", 8), ("none", 160)]


def steps_of(bench: Bench) -> dict[str, list[str]]:
    dense = {name: [str(bench.step(name))] for name in bench.options.only if name not in SPARSE_INPUTS}
    return dense | bench.real_models()


def tune_and_time(bench: Bench, step: list[str], database: str, *flags: object, changed_only: bool) -> Record:
    own = (*step, "--db", bench.folder / database)
    start = time.monotonic()
    tuned = bench.run("tune", *own, *flags)
    seconds = time.monotonic() - start
    # A slow step needs longer for as many rounds.
    duration = min(3 + 1e-5 * tuned["default_step_us"], 10)
    how = ("--time", f"{duration:.1f}s", *(["--changed-only"] if changed_only else []))
    return tuned | {"seconds": seconds} | bench.run("bench", *own, "--against", bench.no_database, *how)


def unmeasured(bench: Bench) -> str:
    def choose_everything(name: str) -> Record:
        return tune_and_time(bench, steps[name], f"unmeasured-{name}.db", "--trials", 0, changed_only=False)

    steps = steps_of(bench)
    results = {name: bench.once(choose_everything, name) for name in steps}
    rows = [
        [
            f"`{name}`",
            f"{one['seconds']:.1f} s",
            str(one["plans_kept"]),
            f"{one['ratio']:.3f} ± {one['ratio_noise']:.3f}",
        ]
        for name, one in results.items()
    ]
    rows.append(["Geometric mean", "", "", f"**{geometric_mean(one['ratio'] for one in results.values()):.3f}**"])
    return table(["Step", "`tune` takes", "Decisions of the plan changed", "Time over the default's"], rows)


def guided_search(bench: Bench) -> str:
    def slowest_kernels(name: str) -> list[tuple[int, float]]:
        shares: defaultdict[int, float] = defaultdict(float)
        for row in bench.run("explain", *steps[name], "--db", bench.no_database, "--profile")["kernels"]:
            shares[row["kernel"]] += row["share"]
        return sorted(shares.items(), key=lambda item: -item[1])[:SLOWEST_KERNELS]

    def search(name: str, guide: str, trials: int) -> Record:
        numbers = [number for number, _ in bench.once(slowest_kernels, name)]
        database = f"{guide}-{trials if guide == 'model' else ''}-{name}.db"
        flags = ("--guide", guide, "--trials", trials, "--kernel", *numbers)
        # The whole time of a quick step shows what a change does to its neighbours too.
        return tune_and_time(bench, steps[name], database, *flags, changed_only=name not in bench.options.only)

    steps = steps_of(bench)
    results = {name: [bench.once(search, name, *budget) for budget in BUDGETS] for name in steps}
    rows = [
        [f"`{name}`", f"{sum(share for _, share in bench.once(slowest_kernels, name)):.0%}"]
        + [f"{one['ratio']:.3f}" for one in row]
        for name, row in results.items()
    ]
    columns = list(zip(*results.values(), strict=True))
    means = [geometric_mean(one["ratio"] for one in column) for column in columns]
    rows.append(["Geometric mean", "", *(f"**{mean:.3f}**" for mean in means)])
    rows.append(["Share of the last column's saving", "", *(f"{(1 - mean) / (1 - means[-1]):.0%}" for mean in means)])
    rows.append(["Tuning, for all", "", *(f"{sum(one['seconds'] for one in column):,.0f} s" for column in columns)])
    return table(["Step", "Those kernels' share", *(f"`{guide}`, {trials}" for guide, trials in BUDGETS)], rows)
