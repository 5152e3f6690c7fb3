"""A tour of the verbs, on a made-up graph of drugs, genes and diseases."""

import random

import pyg_relkg as relkg
from pyg_relkg.cli.printing import show_metrics, show_table

DRUGS, GENES, DISEASES, UNTESTED = 300, 240, 80, 10


def drug_facts() -> list[dict[str, str]]:
    """A drug treats the diseases that involve its targets. For the first few, that is unknown."""
    rng, facts = random.Random(0), []
    for gene in range(GENES):
        facts.append(_fact(f"disease{gene % DISEASES}", "involves", f"gene{gene}"))
    for drug in range(DRUGS):
        for gene in rng.sample(range(GENES), rng.choice([1, 1, 2])):
            facts.append(_fact(f"drug{drug}", "targets", f"gene{gene}"))
            if drug >= UNTESTED:
                facts.append(_fact(f"drug{drug}", "treats", f"disease{gene % DISEASES}"))
    return [dict(fact) for fact in dict.fromkeys(tuple(fact.items()) for fact in facts)]


def _fact(head: str, relation: str, tail: str) -> dict[str, str]:
    types = {"head_type": head.rstrip("0123456789"), "tail_type": tail.rstrip("0123456789")}
    return {"head": head, "relation": relation, "tail": tail, **types}


def demo() -> None:
    shown = ["head", "relation", "tail", "probability"]
    untrained = relkg.pretrained(drug_facts(), verbose=False)
    print("1. Predict, with no training. The most probable new links:")
    show_table((links := untrained.predict(relation="treats", k=3))[shown], as_json=False)

    print("\n2. Explain the first of them:")
    show_table(untrained.explain(*links.iloc[0, :3]).drop(columns="facts"), as_json=False)

    print("\n3. Train. Filtered metrics on held-out facts of 'treats':")
    run = relkg.train(drug_facts(), target_relation="treats", verbose=False, distributed=False)
    show_metrics({k: v for k, v in run.metrics["test"].items() if k != "protocol"}, as_json=False)

    print("\n4. Add a drug that targets gene7, and ask at once what it treats:")
    news = [("new drug", "targets", "gene7")]
    later = run.with_facts(news, verbose=False)
    show_table(later.predict("new drug", "treats", k=3)[shown], as_json=False)

    print("\n5. Update the run with that fact, and ask for the most similar drugs:")
    newer = relkg.update(run, news, verbose=False, distributed=False)
    show_table(newer.similar("new drug", k=3), as_json=False)
