"""The time of a training step with one rank and with two, each of one thread, on one machine."""

import json
import os
import statistics
import subprocess
import sys
import tempfile

from common import save
from scale import OPTIONS, generate, timed

import pyg_relkg as relkg
from pyg_relkg.runs.link_run import LinkRun
from pyg_relkg.training.trainer import Trainer


def work(folder):
    steps, found = timed(Trainer, "_step"), {}
    cases = {"FB15k-237, `complex`": ("fb15k-237", "complex", {})}
    cases["FB15k-237, `paths`"] = "fb15k-237", "paths", {}
    for model, options in OPTIONS.items():
        name = f"Generated, `{model}`{', sampled' if 'num_neighbors' in options else ''}"
        cases[name] = folder, model, {"hidden_channels": 100, **options}
    Trainer._judge = lambda self, _: self.best.update(self.model.state_dict())  # Only steps count.
    LinkRun.measure = lambda _: {}
    for name, (data, model, options) in cases.items():
        steps.clear()
        relkg.train(data, model, minutes=0.07, verbose=False, **options)
        found[name] = statistics.median(steps)
    if os.environ["RANK"] == "0":
        print(json.dumps(found))


def launch(ranks, folder):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    env = os.environ | {"OMP_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"}
    command += ["--master-addr=127.0.0.1", __file__, folder]
    return json.loads(subprocess.check_output(command, env=env).splitlines()[-1])


if __name__ == "__main__" and sys.argv[1:]:
    work(sys.argv[1])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        generate(folder, 0.1)
        one, two = launch(1, folder), launch(2, folder)
    for name in one:
        save("ranks", name, {"one": one[name], "two": two[name]})
