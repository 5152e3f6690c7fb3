"""Writes the results into the tables of the docs and the README, and draws the plot.

A table stands between `<!-- name -->` and `<!-- end -->`, where `name` is a function below.
"""

import re
import statistics
from pathlib import Path

from common import saved
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs/benchmarks.md", ROOT / "docs/scale.md"
DATA = {"fb15k-237": "FB15k-237", "wn18rr": "WN18RR"}
LIBRARIES = {"ours": "pyg_relkg", "pykeen": "PyKEEN", "pyg": "PyG"}
# The sources are in docs/benchmarks.md.
PUBLISHED = {
    "rgcn-distmult": (".324", ".402"),
    "transe": (".327", ".233"),
    "transr": ("Hits@10 .511", "Hits@10 .519"),
    "distmult": (".345", ".453"),
    "complex": (".352", ".484"),
    "rotate": (".338", ".480"),
    "rescal": (".357", ".479"),
    "tucker": (".358", ".480"),
    "conve": (".339", ".442"),
    "pairre": (".351", ""),
    "compgcn-distmult": (".355 with ConvE", ".479 with ConvE"),
}
PATH_MODELS = {"NBFNet": (0.415, 0.551), "AdaProp": (0.417, 0.562)}
NBFNET_GPU_HOURS = 30, 16
TRIX = {
    **dict(
        zip([f"fb237_v{v}" for v in range(1, 5)], [".515", ".525", ".501", ".493"], strict=True)
    ),
    **dict(
        zip([f"WN18RR_v{v}" for v in range(1, 5)], [".699", ".680", ".424", ".649"], strict=True)
    ),
    **{"fb237_v1": ".515", "fb237_v2": ".525", "fb237_v3": ".501", "fb237_v4": ".493"},
    **{"WN18RR_v1": ".699", "WN18RR_v2": ".680", "WN18RR_v3": ".424", "WN18RR_v4": ".649"},
    **{"nell_v1": ".806", "nell_v2": ".570", "nell_v3": ".559", "nell_v4": ".540"},
    **{"FB-50": ".337", "NL-25": ".379", "NL-50": ".405", "WK-50": ".166"},
    **{"mt1-taxonomy-v1": ".359", "mt4-health-v2": ".677"},
    **{"GraIL's twelve": ".580", "The six others": ".387"},
}
RED_GNN = {
    "fb237_v1": ".369",
    "fb237_v2": ".469",
    "WN18RR_v1": ".701",
    "nell_v3": ".436",
    "nell_v4": "",
}


def table(header, rows):
    lines = [header.split(";"), ["---"] * (header.count(";") + 1), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def share(value):
    return f"{value:.3f}".removeprefix("0")


def mark(row):
    """The docs explain the dagger."""
    return "†" if row["machine"]["vectors"] == "AVX2" else ""


def seconds(row):
    return f"{row['seconds']:.0f}{mark(row)}"


def runs(data, model, options=""):
    """A preset's results, for each seed."""
    return [
        r
        for key, r in saved("accuracy").items()
        if re.fullmatch(rf"{data} {re.escape(model)} \d+{options}", key)
    ]


def mean(rows, *keys):
    for key in keys:
        rows = [row[key] for row in rows]
    return statistics.mean(rows)


def headlines():
    untrained = (share(saved("pretrained")[data]["mrr"]) for data in DATA)
    rows = [["No training", *untrained]]
    for title, *chosen in (
        ("`--config long`", "paths+complex", " --config long"),
        ("`paths+complex`, the default", "paths+complex"),
        ("`paths`", "paths"),
        ("`complex`", "complex"),
    ):
        found = [runs(data, *chosen) for data in DATA]
        if all(found):
            cells = (
                f"{share(mean(r, 'test', 'mrr'))} in {mean(r, 'seconds') / 60:.0f} min{mark(r[0])}"
                for r in found
            )
            rows.append([title, *cells])
    hours = zip(PATH_MODELS["NBFNet"], NBFNET_GPU_HOURS, strict=True)
    rows.append(["NBFNet, as published", *(f"{share(mrr)} in {n} GPU hours" for mrr, n in hours)])
    layer = saved("layers")["FB15k-237, d=100, full"]
    time, memory = (layer["RGCNConv"][key] / layer["ours"][key] for key in ("seconds", "gb"))
    return (
        table("Filtered test MRR;FB15k-237;WN18RR", rows)
        + f"\n\nOne R-GCN layer on FB15k-237, forward and backward, is **{time:.0f} times as "
        f"fast** as PyG's, in 1/{memory:.0f} of the memory."
    )


def pretrained():
    found, rows = saved("pretrained"), []
    groups = {
        "GraIL's twelve": [name for name in found if name.startswith("grail/")],
        "The six others": [name for name in found if name.startswith("unseen/")],
    }
    for name, r in found.items():
        if "mrr" in r:
            label = DATA.get(name, Path(name).name.removesuffix("_ind"))
            cells = share(r["mrr"]), TRIX.get(label, ""), share(r["error"])
            rows.append([label, *cells])
        for label in (label for label, names in groups.items() if names[-1] == name):
            mrr = mean([found[each] for each in groups[label]], "mrr")
            rows.append([f"**{label}**", f"**{share(mrr)}**", TRIX[label], ""])
    return (
        table("Graph;MRR;TRIX;Calibration error", rows)
        + f"\n\nOn FB15k-237, the whole command gives its first answer in "
        f"{found['speed']['first_answer']:.1f} s. Over all test triples, a query takes "
        f"{1e3 * found['speed']['query']:.2f} ms of one core, with its counting and ranking."
    )


def paths():
    rows = []
    for key, r in saved("accuracy").items():
        data, model, _, *options = key.split()
        if model.startswith("paths"):
            scores = (share(r["test"][name]) for name in ("mrr", "hits@1", "hits@10"))
            parts = [share(part["test"]["mrr"]) for part in r["parts"].values()]
            mix = [f"{list(r['parts'].values())[1]['weight']:g}", *parts] if parts else [""] * 3
            cost = seconds(r), f"{r['test_seconds']:.0f}", f"{r['gb']:.1f}"
            validating = f"{r['validation_share']:.0%}" if r.get("validation_share") else ""
            name = f"`{' '.join([model, *options])}`"
            rows.append([DATA.get(data, data), name, *scores, *mix, *cost, validating])
    header = "Data;Model;MRR;Hits@1;Hits@10;Weight;Paths alone;Embedding alone;Seconds"
    return table(f"{header};Of those, for the test set;GB;Validation in training", sorted(rows))


def unseen():
    rows = []
    for name, published in RED_GNN.items():
        if found := [r for key, r in saved("unseen").items() if key.split()[0] == name]:
            mrr = share(mean(found, "mrr"))
            rows.append([name, mrr, published, f"{mean(found, 'seconds'):.0f}"])
    return table("Split;MRR;RED-GNN;Seconds of training", rows)


def answers():
    rows, found = [], saved("answers")
    for data, r in found.items():
        gaps = (
            f"{share(r[kind]['error'])}, {r[kind]['top']:+.3f}" for kind in ("of facts", "apart")
        )
        paths = f"{r['with_path']:.0%}", f"{r['wins']:.0%}"
        times = (
            f"{1e3 * r[name]:.0f}"
            for name in ("query_seconds", "mean_query_seconds", "explain_seconds")
        )
        name = DATA.get(data, data) + mark(r)
        order = ", ".join(map(share, r["order"])), f"{r['agreement']:.0e}"
        rows.append([name, *gaps, *order, *paths, *times, f"{r['relation_seconds']:.1f}"])
    header = "Data;Calibration, queries of facts;Calibration, drawn apart"
    header += ";MRR by score, by probability;Largest gap;With a path"
    codex = found["codex-s"]
    return (
        table(
            f"{header};Of those, the path counts more;Query, ms;Its mean;Reason, ms;Relation, s",
            rows,
        )
        + f"\n\nAgainst CoDEx-S's verified false triples, the test accuracy is "
        f"{share(codex['accuracy'])} and the AUC {share(codex['auc'])}."
    )


def growth():
    columns = {
        "mrr": "MRR",
        "probability": "Mean probability",
        "true": "Share true",
        "mean_move": "Mean move",
        "largest_move": "Largest move",
    }
    rows = [
        [
            case.capitalize() + mark(ways),
            way,
            *(share(r[name]) if name in r else "" for name in columns),
            f"{r['seconds']:.0f}" if "seconds" in r else "",
        ]
        for case, ways in saved("growth").items()
        for way, r in ways.items()
        if way != "machine"
    ]
    return table(f"Case;Way;{';'.join(columns.values())};Seconds", rows)


def presets():
    rows = []
    for column, (data, name) in enumerate(DATA.items()):
        for model, published in PUBLISHED.items():
            if not (found := runs(data, model)):
                continue
            mrrs = [row["test"]["mrr"] for row in found]
            spread = f" ({min(mrrs):.4f} to {max(mrrs):.4f}, {len(mrrs)} seeds)" * (len(mrrs) > 1)
            hits = (share(mean(found, "test", key)) for key in ("hits@1", "hits@10"))
            cost = f"{mean(found, 'seconds'):.0f}", f"{mean(found, 'gb'):.1f}"
            mrr = share(statistics.mean(mrrs)) + spread.replace("0.", ".")
            rows.append([name, f"`{model}`", mrr, *hits, published[column], *cost])
    return table("Data;Model;MRR;Hits@1;Hits@10;Published;Seconds;GB", rows)


def defaults():
    rows = [
        [*key.split()[:2], *(share(r["test"][k]) for k in ("mrr", "hits@10")), seconds(r)]
        for key, r in saved("accuracy").items()
        if key.split()[0] not in DATA and "paths" not in key
    ]
    return table("Data;Model;MRR;Hits@10;Seconds", rows)


def variants():
    rows = []
    for key, r in saved("accuracy").items():
        _, model, _, *options = key.split()
        if options and "--num-neighbors" not in options and "paths" not in model:
            scores = (share(r[split]["mrr"]) for split in ("val", "test"))
            name = f"`--model {model} {' '.join(options)}`"
            rows.append([name, f"{r['parameters'] / 1e6:.2f}", seconds(r), *scores])
    return table("Options;Million parameters;Seconds;Validation MRR;Test MRR", rows)


def equal_time():
    rows = []
    for data, name in DATA.items():
        curves = [runs(data, model)[0]["curve"] for model in ("rgcn-distmult", "distmult")]
        for limit in sorted(curve[-1][0] for curve in curves):
            so_far = ([mrr for time, mrr in curve if time <= limit] for curve in curves)
            cells = (share(max(mrrs)) if mrrs else "not yet validated" for mrrs in so_far)
            rows.append([name, f"{limit:.0f}", *cells])
    return table("Data;Seconds;`rgcn-distmult`;`distmult`", rows)


def peers():
    found = saved("peers")
    rows = []
    for name, label in LIBRARIES.items():
        best = max(mrr for _, mrr in found[name]["curve"])
        level = next((f"{t:.0f}" for t, mrr in found["ours"]["curve"] if mrr >= best), "never")
        cells = share(best), share(found[name]["test"]["mrr"]), "" if name == "ours" else level
        rows.append([label, f"{found[name]['seconds']:.0f}", *cells])
    return table(
        "Library;Seconds;Validation MRR;Test MRR;Seconds until ours validates as well", rows
    )


def step():
    rows = [
        [
            DATA[case.split()[0]],
            f"`{case.split()[1]}`",
            f"{1e3 * r['seconds']:.0f}",
            f"{r['steps']:,}",
        ]
        for case, r in saved("step").items()
    ]
    return table("Data;Model;Step, ms;Steps in a run", rows)


def star():
    rows = [
        [leaves, f"{r['minutes']:g}", f"{r['seconds']:.0f}", f"{r['test']:,}"]
        for leaves, r in saved("star").items()
    ]
    return table("Leaves;`--minutes`;Seconds of the whole run;Test triples", rows)


def verbs():
    def cell(row, way):
        return f"{row[way]:.1f} s" if row[way] >= 0.1 else f"{1e3 * row[way]:.0f} ms"

    found, rows = saved("verbs"), []
    for verb in dict.fromkeys(key.split()[1] for key in found):
        both = (found[f"{size} {verb}"] for size in ("small", "large"))
        rows.append([f"`{verb}`", *(cell(r, way) for r in both for way in ("command", "python"))])
    return table("Verb;Small, command;Small, Python;Large, command;Large, Python", rows)


def large_inputs():
    rows = [[c, f"{r['seconds']:.1f}", f"{r['gb']:.1f}"] for c, r in saved("large_inputs").items()]
    return table("Task;Seconds;Peak GB", rows)


def scale():
    rows = [
        [
            f"`{key.split()[0]}`",
            f"{r['entities']:,} and {r['triples']:,}",
            f"{r['loading']:.0f}",
            f"{1e3 * r['step']:.0f}",
            f"{r['batch'] / r['step']:,.0f}",
            f"{r['encoding']:.1f}" if not key.startswith("complex") else "",
            f"{r['ranking']:.1f}",
            f"{r['gb']:.1f}",
        ]
        for key, r in sorted(saved("scale").items())
    ]
    header = (
        "Model;Entities and triples;Loading, s;Step, ms;Triples or queries a second;Encoding, s"
    )
    return table(f"{header};Ranking, s;Peak GB", rows)


def sampled():
    rows = []
    for name, options in ("Whole graph", ""), ("4 neighbours", " --num-neighbors 4"):
        r = saved("accuracy")[f"fb15k-237 rgcn-distmult 0{options}"]
        rows.append([name, share(r["test"]["mrr"]), seconds(r), f"{r['gb']:.1f}"])
    return table("Training;Test MRR;Seconds;GB", rows)


def ranks():
    rows = [
        [case, *(f"{1e3 * r[n]:.0f}" for n in ("one", "two")), f"{r['one'] / r['two']:.2f}x"]
        for case, r in saved("ranks").items()
    ]
    return table("Graph and model;One rank, ms;Two ranks, ms;Speed-up", rows)


def layers():
    rows = []
    for case, row in saved("layers").items():
        ours, cells = row["ours"], []
        for peer in row["RGCNConv"], row["FastRGCNConv"]:
            cell = "out of memory"
            if peer:
                cell = f"{peer['seconds'] / ours['seconds']:.1f}x time"
                cell += f", {peer['gb'] / ours['gb']:.1f}x memory" if peer["gb"] > 0.1 else ""
            cells.append(cell)
        bare = f"{ours['seconds'] / ours['products']:.1f}x" if "products" in ours else ""
        errors = [peer["difference"] for peer in (row["RGCNConv"], row["FastRGCNConv"]) if peer]
        cost = f"{1e3 * ours['seconds']:.1f}", f"{ours['gb']:.2f}"
        rows.append([case + mark(row), *cost, bare, *cells, f"{max(errors):.0e}" if errors else ""])
    return table(
        "Case;ms;GB;Over bare products;PyG's `RGCNConv`;PyG's `FastRGCNConv`;Difference", rows
    )


def other_layers():
    rows = []
    for case, row in saved("other_layers").items():
        ours, peer = row["ours"], row.get("peer")
        ratios = (f"{peer[key] / ours[key]:.1f}x" if peer else "" for key in ("seconds", "gb"))
        cost = f"{1e3 * ours['seconds']:.0f}", f"{ours['gb']:.2f}"
        rows.append([case, f"{ours['edges']:,}", *cost, *ratios])
    return table("Layer;Edges;ms;GB;The peer's time;The peer's memory", rows)


def scaling():
    rows = [
        [case, *(f"{r['2000000'][key] / r['200000'][key]:.1f}x" for key in ("seconds", "gb"))]
        for case, r in saved("scaling").items()
    ]
    return table("Graph;Time;Memory", rows)


def ranking():
    row = saved("ranking")["FB15k-237"]
    ours = row["ours"]
    ratios = (f"{row[peer]['per_query'] / ours['per_query']:.0f}x" for peer in ("pykeen", "pyg"))
    cells = f"{ours['seconds']:.1f}", f"{ours['process_gb']:.2f}", *ratios
    return table("Seconds;GB, whole process;PyKEEN's time per query;PyG's time per query", [cells])


def reading():
    rows = []
    for count, row in saved("reading").items():
        ours = row["ours"]
        ratios = (
            f"{ours['seconds'] / row[peer]['seconds']:.1f}x" for peer in ("pandas", "numbered")
        )
        rows.append([count, f"{ours['seconds']:.2f}", *ratios, f"{ours['process_gb']:.2f}"])
    return table(
        "Triples;Seconds;Over `read_csv`;Over `read_csv` and `factorize`;GB, whole process", rows
    )


def classification():
    rows = [
        [way, f"{r['mean']:.1f} ± {r['deviation']:.1f}", f"{r['seconds']:.1f}{mark(r)}"]
        for way, r in saved("classification").items()
    ]
    return table("Data and model;Accuracy, %;Seconds a run", rows)


def patterns():
    found = saved("patterns")
    names = [name for name in next(iter(found.values())) if name != "machine"]
    rows = [[f"`{head}`", *(f"{r[name]:.2f}" for name in names)] for head, r in found.items()]
    return table(";".join(["Head", *names]), rows)


def memory():
    rows = [
        [name, f"{r['estimate']:.2f}", f"{r['peak']:.2f}", f"{r['estimate'] / r['peak']:.2f}"]
        for name, r in saved("memory").items()
    ]
    return table("Graph and model;Estimate, GB;Peak, GB;Ratio", rows)


def filled(text):
    def block(match):
        marks = {mark(row) for row in saved(match[1]).values()}
        note = "\n\nMeasured on the older machine (†)." if marks == {"†"} else ""
        return f"<!-- {match[1]} -->\n{globals()[match[1]]()}{note}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->.*?<!-- end -->", block, text, flags=re.DOTALL)


def plot():
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fixed"}
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for column, (axes, (data, name)) in enumerate(zip(panels, DATA.items(), strict=True)):
        for colour, model in enumerate(["paths", "complex", "rgcn-distmult"], start=1):
            for run in runs(data, model)[:1]:
                axes.plot(*zip(*run["curve"], strict=True), f"C{colour}.-", label=model)
        for run in runs(data, "paths+complex")[:1]:
            axes.plot(run["seconds"], run["val"]["mrr"], "C0*", ms=14, label="paths+complex")
        for run in runs(data, "paths+complex", " --config long")[:1]:
            axes.plot(run["seconds"], run["val"]["mrr"], "C0D", ms=7, label="--config long")
        for (model, mrrs), line in zip(PATH_MODELS.items(), ["-", "-."], strict=True):
            axes.axhline(
                mrrs[column], color="grey", ls=line, lw=1, label=f"{model}, published test"
            )
        axes.set(title=name, xlabel="seconds on two cores", xscale="log")
        axes.set_xticks([10, 30, 100, 300, 1000, 3000], [10, 30, 100, 300, 1000, 3000])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    for name, line in ("pykeen", "--"), ("pyg", ":"):
        if run := saved("peers").get(name):
            curve = zip(*run["curve"], strict=True)
            panels[0].plot(*curve, f"k.{line}", label=f"{LIBRARIES[name]}'s ComplEx")
    panels[0].set_ylabel("validation MRR")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(ROOT / "docs/mrr.svg", metadata={"Date": None})


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text()))
    plot()
