"""Times each verb, through the command and through Python, beside an earlier commit.

python benchmarks/verbs.py [--before COMMIT]

The graphs are generated, so no setting was tuned on them.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from common import RELEASE, ROOT, checkout, run_in, save

SHARES = {"small": 0.001, "large": 0.008}
QUERY = {"head": "Q1", "relation": "Q1"}
NEW = "similar", "explain", "update"
"""The earlier commit may lack these. `explain` and `update` use a run of `paths+complex`."""


def commands(data, out):
    query = [f"--{name}={value}" for name, value in QUERY.items()]
    return {
        "inspect": ["inspect", data],
        "train": ["train", data, "--model=complex", "--epochs=1", "--out", out / "run"],
        "evaluate": ["evaluate", out / "run"],
        "predict": ["predict", out / "run", *query],
        "export": ["export", out / "run", out / "vectors.npz"],
        "classify": ["classify", data, f"{data}.csv", "--epochs=5", "--out", out / "classes"],
        "similar": ["similar", out / "run", "Q1"],
        "explain": ["explain", f"{data}.run", *query, "--tail=Q2"],
        "update": ["update", f"{data}.run", f"{data}.new.csv", "--out", out / "updated"],
    }


def through_python(data, out, verbs):
    """Runs in a process of its own, with either commit on the path. Imports are not timed."""
    import pyg_relkg as relkg

    run, found = relkg.load(out / "run"), {}
    mixed = relkg.load(f"{data}.run") if "explain" in verbs else None
    calls = {
        "inspect": lambda: relkg.inspect(data),
        "train": lambda: relkg.train(data, "complex", out / "again", epochs=1),
        "evaluate": run.evaluate,
        "predict": lambda: run.predict(**QUERY),
        "export": lambda: run.export(out / "vectors.npz", overwrite=True),
        "classify": lambda: relkg.classify(data, f"{data}.csv", epochs=5),
        "similar": lambda: run.similar("Q1"),
        "explain": lambda: mixed.explain(**QUERY, tail="Q2"),
        "update": lambda: relkg.update(mixed, f"{data}.new.csv"),
    }
    for verb in verbs:
        found[verb] = least_seconds(calls[verb], repeat_below=1)
    print(json.dumps(found))


def least_seconds(call, repeat_below):
    """Of one call or, if that is quick, of three."""
    times = []
    while not times or (len(times) < 3 and times[0] < repeat_below):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def prepare(data, share):
    from scale import generate

    data.mkdir()
    generate(data, share)
    names = pd.read_parquet(data / "train.parquet")["head"].drop_duplicates()[:200]
    pd.DataFrame({"entity": names, "label": ["a", "b"] * 100}).to_csv(f"{data}.csv", index=False)
    new = pd.DataFrame({"head": "new", "relation": "Q1", "tail": names[:10]})
    new.to_csv(f"{data}.new.csv", index=False)
    short = "--epochs=1", "--epoch-size=1024", "--out", f"{data}.run"
    run_in(ROOT, "-m", "pyg_relkg", "train", data, *short)
    if share == min(SHARES.values()):  # These two compile the kernels, which is done only once.
        run_in(
            ROOT,
            "-m",
            "pyg_relkg",
            "update",
            f"{data}.run",
            f"{data}.new.csv",
            "--out",
            f"{data}.warm",
        )


def measure(tree, data, out):
    out.mkdir()
    wanted = {v: line for v, line in commands(data, out).items() if tree == ROOT or v not in NEW}
    by_command = {
        verb: least_seconds(
            lambda line=line: run_in(tree, "-m", "pyg_relkg", *line), 60 * (verb == "predict")
        )
        for verb, line in wanted.items()
    }
    by_python = json.loads(run_in(tree, __file__, "--worker", data, out, *wanted))
    return {verb: {"command": by_command[verb], "python": by_python[verb]} for verb in wanted}


if __name__ == "__main__" and sys.argv[1:2] == ["--worker"]:
    through_python(sys.argv[2], Path(sys.argv[3]), sys.argv[4:])
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", default=RELEASE, metavar="COMMIT")
    args = parser.parse_args()
    with checkout(args.before) as earlier, tempfile.TemporaryDirectory() as folder:
        for size, share in SHARES.items():
            prepare(data := Path(folder, size), share)
            before = measure(earlier, data, Path(folder, f"{size}-before"))
            for verb, now in measure(ROOT, data, Path(folder, f"{size}-now")).items():
                save("verbs", f"{size} {verb}", {"now": now, "before": before.get(verb)})
