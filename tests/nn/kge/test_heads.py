import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from pyg_relkg.nn import RESCAL, ComplEx, DistMult, PairRE, RotatE, TransE, TransR
from pyg_relkg.ops.embedding import distance
from tests.nn.conv.test_rgcn_conv import Watch

N, R, D = 11, 3, 4
HEADS = {
    "transe-l1": (TransE, {}),
    "transe-l2": (TransE, {"p_norm": 2, "normalize": False}),
    "transr": (TransR, {"relation_channels": 3}),
    "transr-l1": (TransR, {"p_norm": 1}),
    "distmult": (DistMult, {}),
    "complex": (ComplEx, {}),
    "rescal": (RESCAL, {}),
    "pairre-l1": (PairRE, {}),
    "pairre-l2": (PairRE, {"p_norm": 2, "normalize": False}),
    "rotate": (RotatE, {}),
    "rotate-moduli": (RotatE, {"moduli": True, "margin": 3.0}),
}
heads = pytest.mark.parametrize("name", HEADS)


def make(name, **more):
    cls, options = HEADS[name]
    head = cls(N, R, D, **options, **more).double()
    for parameter in head.parameters():
        torch.nn.init.normal_(parameter)
    return head


def naive(model, h, r, t):
    x, rel, y = model.node_emb.weight[h], model.rel_emb.weight[r], model.node_emb.weight[t]
    if model.is_complex:
        x, y = x + 1j * model.node_emb_im.weight[h], y + 1j * model.node_emb_im.weight[t]
    match model:
        case TransE(p_norm=p):
            x, y = (x / x.norm(p), y / y.norm(p)) if model.normalize else (x, y)
            return -(x + rel - y).norm(p)
        case TransR():
            matrix = model.proj_emb.weight[r % R].view(D, -1).T
            return -(matrix @ x + rel - matrix @ y).norm(model.p_norm)
        case PairRE():
            x, y = (x / x.norm(), y / y.norm()) if model.normalize else (x, y)
            return -(x * rel[:D] - y * rel[D:]).norm(model.p_norm)
        case DistMult():
            return (x * rel * y).sum()
        case ComplEx():
            return (x * (rel + 1j * model.rel_emb_im.weight[r]) * y.conj()).sum().real
        case RESCAL():
            return x @ rel.view(D, D) @ y
    return model.margin - (x * torch.exp(1j * rel) - y).abs().norm(1 if model.moduli else 2)


@heads
@pytest.mark.parametrize("learn_reverse", [False, True])
def test_every_mode_equals_the_formula(name, learn_reverse, layout, monkeypatch):
    monkeypatch.setattr(distance, "TILE_ELEMENTS", 40)
    model = make(name, learn_reverse=learn_reverse)
    anchor, rel = torch.randint(N, (8,)), torch.tensor([4, 0, 2, 5, 1, 3, 0, 4])

    def formula(a, r, c):
        return naive(model, a, r, c) if r < R or learn_reverse else naive(model, c, r - R, a)

    pairs = zip(anchor, rel, strict=True)
    expected = torch.stack([formula(a, r, c) for a, r in pairs for c in range(N)]).view(8, N)
    shared, own = torch.randint(N, (5,)), torch.randint(N, (8, 5))
    for z in None, model.embed():
        assert_close(model.score(anchor, rel, z=z), expected)
        assert_close(model.score(anchor, rel, shared, z), expected[:, shared])
        assert_close(model.score(anchor, rel, own, z), expected.gather(1, own))
        assert_close(model(anchor, rel, own[:, 0], z), expected.gather(1, own)[:, 0])
    seed, parameters = torch.randn_like(expected), list(model.parameters())
    ours = torch.autograd.grad(model.score(anchor, rel), parameters, seed)
    assert_close(ours, torch.autograd.grad(expected, parameters, seed))

    tail = own[:, 0]
    by_relation = model.score_relations(model.entities(anchor), model.entities(tail)) + model.offset
    assert_close(by_relation, model(anchor[:, None], torch.arange(R), tail[:, None]))


@heads
def test_an_encoders_output_replaces_the_table(name):
    model, other = make(name), make(name)
    other.load_state_dict({k: v for k, v in model.state_dict().items() if "node" not in k}, False)
    anchor, rel = torch.arange(6), torch.arange(6)
    assert_close(model.score(anchor, rel, z=other.embed()), other.score(anchor, rel))


@pytest.mark.parametrize("cls", [TransE, DistMult, ComplEx, RotatE])
@pytest.mark.parametrize("sparse", [False, True])
def test_equals_pyg(cls, sparse):
    ours, theirs = (c(N, R, D, sparse=sparse) for c in (cls, getattr(pyg, cls.__name__)))
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    assert isinstance(ours, pyg.KGEModel) and repr(ours) == repr(theirs)
    triples = torch.randint(N, (20,)), torch.randint(R, (20,)), torch.randint(N, (20,))
    triples = next(iter(ours.loader(*triples, batch_size=16)))
    assert_close(ours(*triples), theirs(*triples))
    results, negatives = [], ours.random_sample(*triples)
    for model in ours, theirs:
        model.random_sample = lambda *_: negatives
        (loss := model.loss(*triples)).backward()
        assert all(p.grad.is_sparse == sparse for p in model.parameters())
        results.append([loss, {key: p.grad.to_dense() for key, p in model.named_parameters()}])
    assert_close(*results)
    rank, mrr, hits = theirs.test(*triples, batch_size=5, k=3, log=False)
    assert ours.test(*triples, batch_size=5, k=3, log=False) == pytest.approx((rank + 1, mrr, hits))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_negative_is_any_entity_but_the_positive(dtype):
    head, rel, tail = (torch.full((6001,), i, dtype=dtype) for i in (3, 0, 1))
    heads, rels, tails = DistMult(4, 1, D).random_sample(head, rel, tail)
    assert heads.dtype == tails.dtype == dtype and rels.equal(rel) and (head == 3).all()
    assert heads[3000:].equal(head[3000:]) and tails[:3000].equal(tail[:3000])
    for drawn, positive in (heads[:3000], 3), (tails[3000:], 1):
        counts = drawn.bincount(minlength=4).tolist()
        assert counts.pop(positive) == 0 and counts == pytest.approx([1000] * 3, rel=0.1)


@pytest.mark.parametrize("size", [0, 1, 4])
def test_a_single_entity_has_no_negative(size):
    ids = torch.zeros(size, dtype=torch.long)
    assert_close(DistMult(1, 1, D).random_sample(ids, ids, ids), (ids, ids, ids))


def test_pygs_protocol_averages_ties():
    model, ids = DistMult(100, 1, 4), torch.zeros(3, dtype=torch.long)
    torch.nn.init.zeros_(model.rel_emb.weight)
    assert model.test(ids, ids, ids, 10, log=False) == pytest.approx((50.5, 1 / 50.5, 0))


@heads
def test_no_tensor_of_batch_by_entities_by_width(name):
    cls, options = HEADS[name]
    model, batch = cls(4000, 40, 32, **options), torch.arange(80)
    with Watch() as watch:
        model.score(batch, batch).sum().backward()
    assert watch.largest < 80 * 4000 * 32 / 8


def test_l2_distances_are_exact_near_zero():
    model = TransE(200, 1, 128, p_norm=2, normalize=False)
    model.rel_emb.weight.data.zero_()
    table = model.node_emb.weight.data.normal_(std=1e-3).add_(torch.randn(128))
    exact = (table.double()[:, None] - table.double()).norm(dim=-1)
    assert_close(
        -model.score(torch.arange(200), torch.zeros(200).long()).double(),
        exact,
        rtol=1e-6,
        atol=1e-6,
    )


def test_scoring_all_entities_keeps_gradients_sparse():
    head, ids = ComplEx(N, R, D, sparse=True), torch.arange(3)
    head.score(ids, ids).sum().backward()
    assert all(weight.grad.is_sparse for weight in head.parameters())


@pytest.mark.filterwarnings("ignore")
def test_a_large_batch_still_takes_torchs_transforms():
    head, ids = ComplEx(N, R, 64), torch.randint(R, (1000,))
    z = head.embed().detach().requires_grad_()

    def total(z):
        return head(ids, ids, ids, z).sum()

    (expected,) = torch.autograd.grad(total(z), z)
    assert_close(torch.func.grad(total)(z), expected)
    assert_close(torch.compile(total, backend="eager")(z), total(z))
    with torch.autograd.forward_ad.dual_level():
        dual = total(torch.autograd.forward_ad.make_dual(z, z.detach()))
        assert_close(
            torch.autograd.forward_ad.unpack_dual(dual).tangent,
            (expected * z).sum(),
            atol=1e-3,
            rtol=1e-4,
        )


def test_a_subclasss_relations_count_in_a_large_batch_too():
    class Doubled(RESCAL):
        def embed_relation(self, row):
            return 2 * self.rel_emb(row)

    head, ids = Doubled(N, R, D, learn_reverse=True), torch.randint(R, (20,))
    assert_close(head.score(ids, ids)[:2], head.score(ids[:2], ids[:2]))
