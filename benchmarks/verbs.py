"""Times each verb, through the command and through Python.

The graphs are generated, so no setting was tuned on them.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import pandas as pd
from common import python, save

SHARES = {"small": 0.001, "large": 0.008}
QUERY = {"head": "Q1", "relation": "Q1"}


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


def through_python(data, out):
    """Runs in a process of its own. Imports are not timed."""
    import pyg_relkg as relkg

    run, found = relkg.load(out / "run"), {}
    mixed = relkg.load(f"{data}.run")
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
    for verb, call in calls.items():
        found[verb] = least_seconds(call, repeat_below=1)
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
    relkg_command("train", data, *short)
    if share == min(SHARES.values()):  # These two compile the kernels, which is done only once.
        relkg_command("update", f"{data}.run", f"{data}.new.csv", "--out", f"{data}.warm")


def relkg_command(*arguments):
    python("-m", "pyg_relkg", *arguments)


if __name__ == "__main__" and sys.argv[1:2] == ["--worker"]:
    through_python(sys.argv[2], Path(sys.argv[3]))
elif __name__ == "__main__":
    for size, share in SHARES.items():
        with tempfile.TemporaryDirectory() as folder:
            prepare(data := Path(folder, size), share)
            by_command = {
                verb: least_seconds(partial(relkg_command, *line), 60 * (verb == "predict"))
                for verb, line in commands(data, Path(folder)).items()
            }
            for verb, seconds in json.loads(python(__file__, "--worker", data, folder)).items():
                save("verbs", f"{size} {verb}", {"command": by_command[verb], "python": seconds})
