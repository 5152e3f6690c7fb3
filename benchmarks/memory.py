"""The memory that `relkg.train` expects to need, beside the peak that it then reaches.

python benchmarks/memory.py [WORD OF A CASE ...]
"""

import os
import sys
import tempfile
from pathlib import Path

from common import in_process, resident, save
from scale import generate

import pyg_relkg as relkg
from pyg_relkg.ops.dispatch import uses_kernels
from pyg_relkg.runs.job import Job
from pyg_relkg.runs.link_run import LinkRun

CASES = {
    "FB15k-237, `complex`": ("fb15k-237", "complex", {}),
    "FB15k-237, `rgcn-distmult`": ("fb15k-237", "rgcn-distmult", {}),
    "FB15k-237, `paths`": ("fb15k-237", "paths", {}),
    "FB15k-237, `paths`, without kernels": ("fb15k-237", "paths", {"val_triples": 128}),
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
    settings, before = Job.settings, []

    def watched(*arguments):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before.append(resident())
        return settings(*arguments)

    Job.settings = watched
    if not uses_kernels():  # Ranking every held-out triple would take far too long.
        LinkRun.measure, LinkRun.finish = lambda run: {}, lambda run, folder: None
    with tempfile.TemporaryDirectory() as out:
        run = relkg.train(data, model, out, minutes=0.1, verbose=False, **options)
    peak = resident("VmHWM") - before[0]
    return {"estimate": run.recipe.need(run.settings, run.device).bytes / 1e9, "peak": peak}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        generate(folder, 0.1)
        for name, (data, model, options) in CASES.items():
            if not all(word in name for word in sys.argv[1:]):
                continue
            os.environ["RELKG_KERNELS"] = "0" if "without kernels" in name else "1"
            save("memory", name, in_process(measure, data or folder, model, options))
