"""Writes docs/settings.md from the groups of settings and the table of models."""

from pathlib import Path

from pyg_relkg._utils.settings import settings_of
from pyg_relkg.config.models import HEADS
from pyg_relkg.config.settings import GROUPS, TASK_SETTINGS

PAGE = Path(__file__).with_suffix(".md")
INTRODUCTION = """\
# Settings

<!-- `python docs/settings.py` writes this page. -->

Each setting has one name. It is a keyword of `relkg.train` (`hidden_channels=`), a key in the TOML
file of `--config`, and an option of the command (`--hidden-channels`). A model or a benchmark may
[override a default](training.md#settings). "Chosen" means that the value follows from the graph.
The settings that `classify` reads are marked with a star.
"""


def row(name, about):
    meaning = about.help[0].upper() + about.help[1:]
    if heads := [f"`{head}`" for head, entry in HEADS.items() if name in entry.settings]:
        meaning += f", for {' and '.join(heads)}"
    if about.only_with is not None:
        other, values = about.only_with
        meaning += f". It is read only if `{other}` is {' or '.join(values)}"
    values = "[A model](training.md)" if name == "model" else ", ".join(about.choices)
    values = about.limits if about.kind in (int, float, list) else values
    default = {None: "Chosen", (): "None"}.get(about.default, f"`{str(about.default).lower()}`")
    star = " ★" if name in TASK_SETTINGS["classify"] else ""
    return f"| `{name}`{star} | {default} | {values} | {meaning} |\n"


def page():
    text = INTRODUCTION
    for group in GROUPS:
        text += (
            f"\n## {group.__doc__}\n\n| Setting | Default | Values | Meaning |\n|---|---|---|---|\n"
        )
        text += "".join(row(name, about) for name, about in settings_of(group).items())
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
