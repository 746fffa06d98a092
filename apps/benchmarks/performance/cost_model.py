"""The sections of docs/performance.md that measure the cost model."""

import gzip
import json
import random
from pathlib import Path

from measure import ROOT, Bench, Record
from tables import table

CORPUS = sorted((ROOT / "costmodel/corpus").glob("*.jsonl.gz"))
FEW_RECORDS = 64
RANKERS = ["model", "boosted trees", "cycle estimate", "default heuristic", "random order", "noise ceiling"]


def scores(ranking: Record | None, keys: tuple[str, ...] = ("top1", "top5", "tau")) -> list[str]:
    return [f"{ranking[key]:.3f}" if ranking else "none" for key in keys]


def evaluated(bench: Bench, name: str) -> Record:
    def evaluate(split: str) -> Record:
        seeds = 3 if split == "processor" else 1
        return bench.run("model", "eval", "--records", *CORPUS, "--split", split, "--seeds", seeds)[split]

    return bench.once(evaluate, name)


def gap_closed(rankers: Record) -> float:
    estimate, model, ceiling = (rankers[name]["top1"] for name in ("cycle estimate", "model", "noise ceiling"))
    return (model - estimate) / (ceiling - estimate)


def ranking(bench: Bench) -> str:
    names = ("shapes", "convolution", "attention", "configuration", "processor")
    splits = {name: evaluated(bench, name) for name in names}
    rows = [
        [ranker.capitalize(), *(" / ".join(scores(split["rankers"][ranker])) for split in splits.values())]
        for ranker in RANKERS
    ]
    rows.append(["Top-1 gap closed", *(f"{gap_closed(split['rankers']):.0%}" for split in splits.values())])
    return table(["Ranker", *(f"`{name}`, {split['test_pools']} pools" for name, split in splits.items())], rows)


def hardware_tokens(bench: Bench) -> str:
    split = evaluated(bench, "processor")
    rows = [
        [name.capitalize(), *scores(split["rankers"][name]), " / ".join(scores(split["rankers"][name]["range"]))]
        for name in ("model", "model with swapped tokens", "model without hardware")
    ]
    return table(["Ranker", "Top-1", "Top-5", "Tau", "Range of each over three seeds"], rows)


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
    records: list[Record] = []
    for path in bench.options.gpu_records:
        with gzip.open(path) as lines:
            records += map(json.loads, lines)
    random.Random(0).shuffle(records)

    def written(name: str, chosen: list[Record]) -> Path:
        path = bench.folder / f"{name}.jsonl"
        path.write_text("".join(json.dumps(one) + "\n" for one in chosen))
        return path

    def left_out(gpu: str) -> list[Record]:
        others = written("others", [one for one in records if one["hardware"]["name"] != gpu])
        own = [one for one in products if one["hardware"]["name"] == gpu]
        few, rest = written("few", own[:FEW_RECORDS]), written("rest", own[FEW_RECORDS:])
        blind, adapted = bench.folder / "gpus.model", bench.folder / "adapted.model"
        bench.run("model", "train", "--records", others, "--out", blind)
        bench.run("model", "train", "--from", blind, "--records", few, "--out", adapted)
        return [bench.run("model", "eval", "--records", rest, "--model", one)["matmul"] for one in (blind, adapted)]

    products = [one for one in records if one["task"]["type"] == "matmul"]
    rows = []
    for gpu in sorted({one["hardware"]["name"] for one in products}):
        result, later = bench.once(left_out, gpu)
        figures = (result["rankers"]["model"], later["rankers"]["model"], result["rankers"]["cycle estimate"])
        cells = (" / ".join(scores(one, ("top1", "top10", "tau"))) for one in figures)
        rows.append([gpu.replace("_", " "), f"{result['test_records']:,}", *cells])
    return table(
        ["GPU left out", "Its schedules", "Model", f"With {FEW_RECORDS} of its records", "Cycle estimate"], rows
    )


def model_speed(bench: Bench) -> str:
    def train_and_score() -> Record:
        trained = bench.run("model", "train", "--records", *CORPUS, "--out", bench.folder / "all.model")
        return trained | {"rate": bench.run("model", "score", "--records", *CORPUS)["records_per_second"]}

    result = bench.once(train_and_score)
    rows = [
        [f"`model train`, on {result['records']:,} records", f"{result['seconds']:.0f} s"],
        [
            "`model score`, with reading the records and deriving their fields",
            f"{round(result['rate'], -2):,.0f} a second",
        ],
    ]
    return table(["What", "Result"], rows)
