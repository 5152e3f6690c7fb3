"""The memory that `relkg.train` expects to need, beside the peak that it then reaches."""

import tempfile
from pathlib import Path

from common import in_process, resident, save
from scale import generate

import pyg_relkg as relkg
from pyg_relkg.runs.job import Job

CASES = {
    "FB15k-237, `complex`": ("fb15k-237", "complex", {}),
    "FB15k-237, `rgcn-distmult`": ("fb15k-237", "rgcn-distmult", {}),
    "FB15k-237, `paths`": ("fb15k-237", "paths", {}),
    "WN18RR, `rotate`": ("wn18rr", "rotate", {}),
    "Generated, `complex`": (None, "complex", {"hidden_channels": 100}),
    "Generated, `rgcn-distmult`, sampled": (
        None,
        "rgcn-distmult",
        {"num_neighbors": 4, "batch_size": 2000},
    ),
}


def measure(data, model, options):
    """The peak counts from the moment of the estimate, when the graph is in memory already."""
    set_up, before = Job.set_up, []

    def watched(*arguments):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before.append(resident())
        return set_up(*arguments)

    Job.set_up = watched
    with tempfile.TemporaryDirectory() as out:
        run = relkg.train(data, model, out, minutes=0.1, verbose=False, **options)
    peak = resident("VmHWM") - before[0]
    return {"estimate": run.recipe.need(run.settings).bytes / 1e9, "peak": peak}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        generate(folder, 0.1)
        for name, (data, model, options) in CASES.items():
            save("memory", name, in_process(measure, data or folder, model, options))
