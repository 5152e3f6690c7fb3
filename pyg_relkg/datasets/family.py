"""Generated family trees."""

import os
import random
from collections.abc import Callable
from itertools import count, permutations, product
from typing import ClassVar

from torch_geometric.data import HeteroData

from pyg_relkg.data.read import read_graph
from pyg_relkg.datasets.base import SplitDataset

Fact = tuple[str, str, str]

WOMEN = "Ada Bea Cleo Dora Eva Fay Gwen Hana Ida June Kira Lena Mia Nora Olga Pia Rosa".split()  # noqa: SIM905
MEN = "Abe Ben Carl Dan Eli Finn Gus Hugo Ivan Jon Kai Leo Max Ned Otto Paul Rex".split()  # noqa: SIM905
SURNAMES = [
    start + end
    for end, start in product(
        ["by", "ford", "ley", "ton", "well", "wood"],
        ["Ash", "Brad", "Cran", "Dun", "Elm", "Fair", "Glen", "Hart", "Kings", "Mar"],
    )
]


class Family(SplitDataset):
    """Three generations of made-up families, whose relations follow known patterns.

    Every held-out triple follows from training triples by the pattern that :attr:`patterns`
    gives for its relation, so a model that can express the pattern can find it.

    Args:
        root: Unused, since nothing is stored. It is accepted as in the other data sets.
        split: ``"train"``, ``"val"`` or ``"test"``.
        transform: Applied to the ``HeteroData`` on each access.
        num_families: The number of trees, of about 13 people each.
        seed: Decides the trees and the splits.
    """

    name = "Family"
    patterns: ClassVar[dict[str, str]] = {
        "married_to": "symmetry",
        "child_of": "antisymmetry",
        "godchild_of": "inversion",
        "grandparent_of": "composition",
        "mother_of": "1-to-N",
    }

    def __init__(
        self,
        root: str | os.PathLike | None = None,
        split: str = "train",
        transform: Callable[[HeteroData], HeteroData] | None = None,
        num_families: int = 40,
        seed: int = 0,
    ) -> None:
        if num_families < 3:
            raise ValueError(f"Expected 'num_families' to be at least 3 (got {num_families})")
        rng = random.Random(seed)
        surnames = (name + (f" {n}" if n > 1 else "") for n in count(1) for name in SURNAMES)
        facts = [fact for _ in range(num_families) for fact in _tree(next(surnames), rng)]
        children = sorted({child for child, relation, _ in facts if relation == "child_of"})
        rng.shuffle(children)
        for godparent, godchild in zip(children[::2], children[1::2], strict=False):
            facts += [(godparent, "godparent_of", godchild), (godchild, "godchild_of", godparent)]

        val: list[Fact] = []
        test: list[Fact] = []
        for relation in self.patterns:
            # Of a marriage, only one direction is ever held out.
            pool = [
                f for f in facts if f[1] == relation and (relation != "married_to" or f[0] < f[2])
            ]
            held = rng.sample(pool, 2 * max(1, len(pool) // 8))
            val, test = val + held[::2], test + held[1::2]
        train = sorted(set(facts) - {*val, *test})
        super().__init__(read_graph((train, val, test)), root, split, transform)


def _tree(surname: str, rng: random.Random) -> list[Fact]:
    unused = [rng.sample(names, len(names)) for names in (WOMEN, MEN)]
    facts: list[Fact] = []

    def person(sex: int) -> str:
        return f"{unused[sex].pop()} {surname}"

    def marry(mother: str, father: str) -> list[tuple[str, int]]:
        facts.extend([(mother, "married_to", father), (father, "married_to", mother)])
        children = [(person(sex), sex) for sex in rng.choices([0, 1], k=rng.randint(2, 3))]
        for child, _ in children:
            facts.append((mother, "mother_of", child))
            for parent in mother, father:
                facts.extend([(parent, "parent_of", child), (child, "child_of", parent)])
        facts.extend((a, "sibling_of", b) for (a, _), (b, _) in permutations(children, 2))
        return children

    founders = person(0), person(1)
    for child, sex in marry(*founders):
        couple = (child, person(1)) if sex == 0 else (person(0), child)
        for grandchild, _ in marry(*couple):
            facts.extend((founder, "grandparent_of", grandchild) for founder in founders)
    return facts
