"""Results on stdout, for people or as JSON."""

import json
import sys
from typing import Any

import pandas as pd

from pyg_relkg._utils.text import printable

SHOWN_ROWS = 20


def _text(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or "none"
    if isinstance(value, dict):
        return "; ".join(f"{_text(key)}: {_text(entry)}" for key, entry in value.items())
    if isinstance(value, float):
        return f"{value:.4f}" if abs(value) < 100 else f"{value:,.1f}"
    text = printable(f"{value:,}" if type(value) is int else str(value))
    encoding = sys.stdout.encoding or "utf-8"  # Escaped here, so that columns stay aligned.
    return text.encode(encoding, "backslashreplace").decode(encoding)


def show_metrics(values: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(values))
    values = dict(values)
    if "mrr_interval_low" in values:
        low, high = (_text(values.pop(f"mrr_interval_{end}")) for end in ("low", "high"))
        values["mrr"] = f"{_text(values['mrr'])} (95% interval: {low} to {high})"
    for name, value in values.items():
        print(f"{name:<14}{_text(value)}")
    return None


def show_table(frame: pd.DataFrame, as_json: bool) -> None:
    records = frame.to_dict("records")
    if as_json:
        return print(json.dumps(frame.astype(object).where(frame.notna(), None).to_dict("records")))
    rows = [
        list(map(_text, frame.columns)),
        *([_text(value) for value in row.values()] for row in records),
    ]
    widths = [min(60, max(map(len, column))) for column in zip(*rows, strict=True)]
    pads = [str.rjust if dtype.kind in "ifb" else str.ljust for dtype in frame.dtypes]
    for row in rows:
        cells = (pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True))
        print("  ".join(cells).rstrip())
    return None


def show_description(about: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print(json.dumps(about))
    lines = {
        "Entities": about["entities"],
        "Relations": about["relations"],
        "Triples": about["triples"],
        "False triples": about["false_triples"] or None,
        "Splits": about["splits"],
        "Node types": about["node_types"] if len(about["node_types"]) > 1 else None,
        "Degree": {
            name: f"{value:,.1f}".removesuffix(".0") for name, value in about["degree"].items()
        },
        "Share of triples by pattern": {
            name: f"{share:.0%}" for name, share in about["patterns"].items()
        },
        "Test triples given away by training": about["test_given_away"],
        "Heads that can express the common patterns": about["suitable_heads"],
        "What the other heads cannot express": about["heads_cannot_express"] or None,
    }
    for name, value in lines.items():
        if value is not None:
            print(f"{name}: {_text(value)}")
    tables = {
        "Relations": sorted(about["by_relation"], key=lambda row: -row["triples"]),
        "Inverses: first(a, b) gives second(b, a)": about["inverses"],
        "Duplicates: first(a, b) gives second(a, b)": about["duplicates"],
        "Compositions: first(a, b) and second(b, c) give result(a, c)": about["compositions"],
    }
    for title, rows in tables.items():
        if rows:
            more = f" ({SHOWN_ROWS} of {len(rows):,}; --json has more)" * (len(rows) > SHOWN_ROWS)
            print(f"\n{title}{more}")
            show_table(pd.DataFrame(rows[:SHOWN_ROWS]), as_json=False)
    return None
