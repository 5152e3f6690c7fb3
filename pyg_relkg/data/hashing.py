"""Numbers that follow from names alone, and are the same on every machine."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

import numpy as np

from pyg_relkg.triples import Triples


class NameHashes:
    """A ``uint64`` for each of the ``entities``, from its type and name, and the ``relations``."""

    def __init__(
        self, entities: Mapping[str, Sequence[str]], relations: Sequence[str], seed: int = 0
    ) -> None:
        by_type = [_hash_names(names, f"{seed} type {name}") for name, names in entities.items()]
        self.entities = np.concatenate(by_type)
        self.relations = _hash_names(relations, f"{seed} relation")

    def directed(self, triples: Triples) -> np.ndarray:
        """A hash of each triple."""
        head, tail = self.entities[triples.head.numpy()], self.entities[triples.tail.numpy()]
        return mix(mix(head + self.relations[triples.rel.numpy()]) + tail)

    def undirected(self, triples: Triples) -> np.ndarray:
        """A hash of each triple, which its reverse shares."""
        head, tail = self.entities[triples.head.numpy()], self.entities[triples.tail.numpy()]
        return mix(head + tail + self.relations[triples.rel.numpy()])


def mix(values: np.ndarray) -> np.ndarray:
    """Scrambled ``uint64`` values, by the last step of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def _hash_names(names: Sequence[str], context: str) -> np.ndarray:
    texts = (f"{context}\0{name}".encode(errors="surrogatepass") for name in names)
    digests = b"".join(blake2b(text, digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<u8").astype(np.uint64)
