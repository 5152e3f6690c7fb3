"""N-Triples and Turtle."""

import gzip
import re
import zlib
from pathlib import Path

import pandas as pd
import pyoxigraph as rdf

from pyg_relkg.data.grid import TEXT, open_bytes, suffix

RANDOM_ID = "[0-9a-f]{20,32}"
FORMATS = {
    ".nt": rdf.RdfFormat.N_TRIPLES,
    ".ntriples": rdf.RdfFormat.N_TRIPLES,
    ".ttl": rdf.RdfFormat.TURTLE,
    ".turtle": rdf.RdfFormat.TURTLE,
}


def read_rdf(path: Path, encoding: str = "utf-8") -> pd.DataFrame:
    """An IRI is named without its brackets; a literal or blank node as N-Triples spells it."""
    syntax = FORMATS[suffix(path)]
    anonymous: dict[str, str] = {}

    def name(term: object) -> str:
        if isinstance(term, rdf.NamedNode):
            return term.value
        # The parser gives Turtle's `[]` a random id. Numbering these repeats on every read.
        label = term.value if isinstance(term, rdf.BlankNode) else ""
        if re.fullmatch(RANDOM_ID, label) and label not in written:
            return anonymous.setdefault(label, f"_:[{path.name.split('.')[0]}.{len(anonymous)}]")
        return str(term)

    try:
        with open_bytes(path) as stream:
            text = stream.read().decode(encoding).removeprefix("\ufeff")
        written = set(re.findall(f"_:({RANDOM_ID})", text))
        quads = rdf.parse(text, syntax, lenient=True)
        rows = [(name(q.subject), name(q.predicate), name(q.object)) for q in quads]
    except SyntaxError as error:
        raise ValueError(f"{path}, line {error.lineno}: {error.msg}") from None
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} is not {encoding} text ({error}). Use --encoding") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if not rows:
        raise ValueError(f"{path} has no triples")
    return pd.DataFrame(rows, columns=["head", "relation", "tail"], dtype=TEXT)
