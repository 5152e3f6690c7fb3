"""How dates are spelt, and what their columns are called."""

import pandas as pd

TIME_WORDS = r"date|time|datetime|timestamp|ts|year|yr|month|day|\w*datum|fecha"
EVENT_WORDS = (
    f"{TIME_WORDS}|born|birth.*|death|dob|since|until|when|at|begin|start|end|from|to|.+ed"
)
"""These are times only if their cells look so."""

BLANKS = ("", "-", "?", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "unknown", "tbd")
NO_DATE = (*BLANKS, "now", "today", "present", "current", "ongoing", "9999")

DAY, MONTH, YEAR = r"(0?[1-9]|[12]\d|3[01])", "(0?[1-9]|1[0-2])", r"(1[89]|20)\d\d"
MONTH_NAME = (
    r"(jan(uary?)?|feb(ruary?)?|mar(ch)?|märz?|apr(il)?|ma[iy]|jun[ei]?|jul[iy]?|aug(ust)?|"
    r"sep(t|tember)?|o[ck]t(ober)?|nov(ember)?|de[cz](ember)?)\.?"
)
DAYS = (
    r"-?\d{4}-[\d#]{2}-[\d#]{2}",
    rf"\d{{4}}[-/.年]{MONTH}[-/.月]{DAY}日?",
    rf"{DAY}[-/.] ?{DAY}[-/.] ?\d{{4}}",
    rf"{DAY}/{DAY}/\d\d|[0-3]\d[-.][0-3]\d[-.]\d\d",  # Not 1.2.10, which is a version.
    rf"({DAY}(st|nd|rd|th|\.)?[-/ ]?)?{MONTH_NAME}[-/, ]*\d{{4}}",
    rf"{DAY}[-/ ]{MONTH_NAME}[-/ ]\d\d",
    rf"{MONTH_NAME} +{DAY}(st|nd|rd|th)?,?( [\d:]+( \S+)?)? \d{{4}}",
    rf"{YEAR}-(0[1-9]|1[0-2]|w\d\d)|{YEAR}[- ]?q[1-4]|{MONTH}/{YEAR}",
)
WEEKDAY, CLOCK = (
    r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? ",
    r"[t_, ]+\d\d?[:.]\d\d.*|z|[+-]\d\d:\d\d",
)
DATE = rf"({WEEKDAY})?({'|'.join(DAYS)})({CLOCK})?|\d{{8}}t\d{{4,6}}z?"

ANY_YEAR = r"(1[,. ]?\d|2[,. ]?0)\d\d(\.0)?"
STAMP = rf"{YEAR}(0[1-9]|1[0-2])[0-3]\d(\d{{6}})?|(9|1\d)\d{{8}}(\d{{3}}|\d{{6}}|\d{{9}}|\.\d+)?"
"""20240131, or the time since 1970 in seconds or their thousandths. Ids may look the same."""


def are_spelt(cells: pd.Series, pattern: str, share: float = 0.98) -> bool:
    """Whether the cells that give a time have this spelling, but for a few slips."""
    for some, least in (cells.head(20), 0.5), (cells, share):  # A few rule out most columns.
        some = some.str.lower()
        given = some[~some.isin(NO_DATE)]
        if given.str.fullmatch(f"({pattern})").sum() < least * len(given):
            return False
    return len(given) > 0
