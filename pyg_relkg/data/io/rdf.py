"""The RDF syntaxes."""

import re
from pathlib import Path

import pandas as pd
import pyoxigraph as rdf

from pyg_relkg.data.io.formats import opened, suffix
from pyg_relkg.data.io.grid import TEXT

RANDOM_ID = "[0-9a-f]{20,32}"
SYNTAXES = {
    **dict.fromkeys([".nt", ".ntriples"], rdf.RdfFormat.N_TRIPLES),
    **dict.fromkeys([".ttl", ".turtle"], rdf.RdfFormat.TURTLE),
    **dict.fromkeys([".nq", ".nquads"], rdf.RdfFormat.N_QUADS),
    **dict.fromkeys([".rdf", ".rdfs", ".owl", ".xml"], rdf.RdfFormat.RDF_XML),
    ".trig": rdf.RdfFormat.TRIG,
    ".n3": rdf.RdfFormat.N3,
    ".jsonld": rdf.RdfFormat.JSON_LD,
}


def read_rdf(path: Path, encoding: str = "utf-8") -> pd.DataFrame:
    """Returns head, relation and tail, from all graphs of the file.

    An IRI is named without its brackets; a literal or blank node as N-Triples spells it.
    """
    with opened(path, encoding) as stream:
        text = stream.read().decode(encoding).removeprefix("\ufeff")
    written = set(re.findall(f"(?:_:|nodeID=.)({RANDOM_ID})", text))
    anonymous: dict[str, str] = {}

    def name(term: object) -> str:
        if isinstance(term, rdf.NamedNode):
            return term.value
        # The parser gives Turtle's `[]` a random id. Numbering these repeats on every read.
        label = term.value if isinstance(term, rdf.BlankNode) else ""
        if re.fullmatch(RANDOM_ID, label) and label not in written:
            return anonymous.setdefault(label, f"_:[{path.name.split('.')[0]}.{len(anonymous)}]")
        return str(term)

    syntax = SYNTAXES[suffix(path)]
    try:
        quads = rdf.parse(text, syntax, lenient=True)
        rows = [
            (name(quad.subject), name(quad.predicate), name(quad.object))
            for quad in quads
            # N3 puts the statements of a formula, which it does not assert, in a graph.
            if syntax != rdf.RdfFormat.N3 or isinstance(quad.graph_name, rdf.DefaultGraph)
        ]
    except SyntaxError as error:
        place = f"{path}, line {error.lineno}" if error.lineno else path
        raise ValueError(f"{place}: not valid {syntax.name} ({error.msg})") from None
    if not rows:
        raise ValueError(f"{path} has no triples")
    return pd.DataFrame(rows, columns=["head", "relation", "tail"], dtype=TEXT)
