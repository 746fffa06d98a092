"""The sections of docs/performance.md that measure the cost model."""

import gzip
import json
import random
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, mean

from measure import ROOT, SPARSE_INPUTS, Bench, Record
from tables import table

CORPUS = sorted((ROOT / "costmodel/corpus").glob("*.jsonl.gz"))
BUDGETS = {"model": [0, 4, 16], "none": [4, 16, 64]}


def guided_search(bench: Bench) -> str:
    names = [name for name in bench.options.only if name not in SPARSE_INPUTS]
    model = bench.folder / f"without-{'-'.join(names)}.model"

    def train_without(*held_out: str) -> Record:
        return bench.run(
            "model", "train", "--records", *CORPUS, "--hold-out", *map(bench.step, held_out), "--out", model
        )

    def search(name: str, guide: str) -> list[Record]:
        """With the model, each budget starts afresh. Without it, each continues the last, which takes half as long."""
        database = bench.folder / f"{guide}-{name}.db"
        step = (bench.step(name), "--db", database)
        results = []
        for trials in BUDGETS[guide]:
            if guide == "model" or trials == BUDGETS[guide][0]:
                database.unlink(missing_ok=True)
                seconds = 0.0
            start = time.monotonic()
            bench.run(
                "tune", *step, "--trials", trials, *(("--model", model) if guide == "model" else ("--guide", guide))
            )
            seconds += time.monotonic() - start
            timed = bench.run("bench", *step, "--against", bench.no_database, "--time", "3s")
            results.append({"seconds": seconds, "ratio": timed["ratio"]})
        return results

    bench.once(train_without, *names)
    rows = []
    for guide, budgets in BUDGETS.items():
        for trials, *results in zip(budgets, *(bench.once(search, name, guide) for name in names), strict=True):
            ratios = [result["ratio"] for result in results]
            seconds = sum(result["seconds"] for result in results)
            row = [f"`{guide}`", str(trials), f"{seconds:,.0f} s", f"**{geometric_mean(ratios):.3f}**"]
            rows.append(row + [f"{ratio:.3f}" for ratio in ratios])
    heading = ["`--guide`", "Measurements a kernel", "Tuning, for all five", "Geometric mean"]
    return table(heading + [f"`{name}`" for name in names], rows)


def scores(ranking: Record | None) -> list[str]:
    return [f"{ranking[key]:.3f}" if ranking else "none" for key in ("top1", "top5", "tau")]


def ranking(bench: Bench) -> str:
    def evaluate() -> Record:
        return bench.run("model", "eval", "--records", *CORPUS)

    splits = {name: bench.once(evaluate)[name] for name in ("shapes", "convolution", "attention", "configuration")}
    rankers = ["model", "model without hardware", "boosted trees", "default heuristic", "random order", "noise ceiling"]
    rows = [
        [ranker.capitalize(), *(" / ".join(scores(split["rankers"][ranker])) for split in splits.values())]
        for ranker in rankers
    ]
    heading = ["Ranker", *(f"`{name}`, {split['test_pools']} pools" for name, split in splits.items())]
    return f"{table(heading, rows)}\n\nThe last split holds {splits['configuration']['held_out']}."


def sparse_ranking(bench: Bench) -> str:
    def evaluate_sparse() -> Record:
        database, records = ("--db", bench.folder / "sparse.db"), bench.folder / "sparse.jsonl"
        bench.run("model", "collect", *database, "--sparse", "--seed", 1, "--kernels", 40, "--target", "host")
        bench.run("model", "export", *database, "-o", records)
        return bench.run("model", "eval", "--records", records, "--model", ROOT / "costmodel/cost.model")

    types = bench.once(evaluate_sparse)
    rows = [
        [f"`{name}`", str(types[name]["test_pools"]), *scores(types[name]["rankers"]["model"])]
        for name in ("lookup", "bag", "patch", "unique")
        if name in types
    ]
    return table(["Type", "Pools", "Top-1", "Top-5", "Tau"], rows)


def gpu_ranking(bench: Bench) -> str:
    by_gpu = defaultdict(list)
    with gzip.open(bench.options.gpu_records) as lines:
        for record in map(json.loads, lines):
            by_gpu[record["hardware"]["name"]].append(record)
    for records in by_gpu.values():
        random.Random(0).shuffle(records)
    tenths = {gpu: records[: len(records) // 10] for gpu, records in by_gpu.items()}
    model = bench.folder / "gpus.model"

    def written(records: list[Record], hardware: bool) -> Path:
        path = bench.folder / "gpus.jsonl"
        path.write_text("".join(json.dumps(one if hardware else one | {"hardware": {}}) + "\n" for one in records))
        return path

    def tau(training: list[Record], tests: list[list[Record]], hardware: bool = True) -> float:
        bench.run("model", "train", "--records", written(training, hardware), "--out", model)
        results = (bench.run("model", "eval", "--records", written(test, hardware), "--model", model) for test in tests)
        return mean(kind["rankers"]["model"]["tau"] for result in results for kind in result.values())

    def all_gpus() -> list[str]:
        training = [record for records in tenths.values() for record in records]
        tests = [records[len(tenths[gpu]) :] for gpu, records in by_gpu.items()]
        return [f"Without hardware tokens: {tau(training, tests, False):.3f}", f"With them: {tau(training, tests):.3f}"]

    def new_gpu(gpu: str) -> list[str]:
        own, tests = by_gpu[gpu][:64], [by_gpu[gpu][64:]]
        others = [record for other, records in tenths.items() if other != gpu for record in records]
        return [f"Alone: {tau(own, tests):.3f}", f"With a tenth of the others': {tau(own + others, tests):.3f}"]

    rows = [["A tenth of each GPU's records, averaged over the GPUs", *bench.once(all_gpus)]]
    rows += [[f"{gpu}, with 64 of its records", *bench.once(new_gpu, gpu)] for gpu in by_gpu]
    return table(["Trained on", "Baseline", "Full"], rows)


def model_speed(bench: Bench) -> str:
    def train_and_score() -> Record:
        trained = bench.run("model", "train", "--records", *CORPUS, "--out", bench.folder / "all.model")
        return trained | {"rate": bench.run("model", "score", "--records", *CORPUS)["records_per_second"]}

    result = bench.once(train_and_score)
    rows = [
        [f"`model train` from scratch, on {result['records']:,} records", f"{result['seconds']:.0f} s"],
        [
            "`model score`, with reading the records and deriving their fields",
            f"{round(result['rate'], -2):,.0f} a second",
        ],
    ]
    return table(["What", "Result"], rows)
