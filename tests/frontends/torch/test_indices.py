"""An index that PyTorch refuses is refused, wherever the operator runs."""

import pytest
import torch
import torch.nn.functional as F
from frontends.torch.modules import module, randn

import pippin

# Each takes a [5, 4] table and two indices.
LOOKUPS = {
    "embedding": lambda t, i: F.embedding(i, t),
    "embedding_bag": lambda t, i: F.embedding_bag(i[None], t),
    "index_select": lambda t, i: t.index_select(1, i),
    "gather": lambda t, i: t.gather(1, i[None]),
    "take": lambda t, i: t[0].take(i),
    "one axis": lambda t, i: t[:, i],
    "two axes": lambda t, i: t[i[:1], i[1:]],
    "index_put": lambda t, i: t.index_put((i[:1], i[1:]), t[0, :1]),
    "index_add": lambda t, i: t.index_add(0, i, t[:2]),
    "index_copy": lambda t, i: t.index_copy(0, i[1:], t[:1]),
    "index_fill": lambda t, i: t.index_fill(0, i, 7.0),
    "scatter": lambda t, i: t.scatter(1, i[None], 7.0),
    "scatter_add": lambda t, i: t.scatter_add(1, i[None], t),
    "scatter_reduce": lambda t, i: t.scatter_reduce(1, i[None], t, "amax"),
    "one_hot": lambda t, i: F.one_hot(i, 5) * t[:, 0],
    "nll_loss": lambda t, i: F.nll_loss(t[:2], i),
    "computed": lambda t, i: F.embedding((i + t[0, 0] * 0).long(), t),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_the_same_indices_are_refused_as_in_pytorch(name):
    lookup, table = LOOKUPS[name], randn(5, 4)
    source = module(lambda _, table, i: lookup(table, i))
    program = torch.export.export(source, (table, torch.tensor([0, 1])))
    models = [pippin.compile(program, precision="fp32", simulate=x) for x in (False, True)]
    for last in (-100, -6, -5, -4, -1, 0, 3, 4, 5, 2**32 + 1):
        indices = torch.tensor([1, last])
        try:
            expected = lookup(table, indices)
        except (IndexError, RuntimeError):
            for model in models:
                with pytest.raises(pippin.Error, match="out of range"):
                    model(table, indices)
        else:
            for model in models:
                torch.testing.assert_close(model(table, indices), expected)


def test_a_negative_number_of_repeats_is_refused():
    source = module(lambda _, x, counts: x.repeat_interleave(counts))
    model = pippin.compile(source, (randn(2), torch.tensor([1, 2])), backends="cpu")
    with pytest.raises(pippin.Error, match="negative"):
        model(randn(2), torch.tensor([3, -1]))


def positions_from_a_mask(self, ids):
    is_token = (ids != 1).int()
    return self.words(ids.view(-1, 3)) + self.places((is_token.cumsum(1) * is_token).long() + 1)


def best_rows(self, ids):
    scores = self.words(ids).flatten()
    return self.places(scores.topk(2).indices // 4) + self.words(scores.argmax() % 9)


@pytest.mark.parametrize("forward", [positions_from_a_mask, best_rows])
def test_the_checks_leave_a_model_whole_on_core_ml(tmp_path, forward):
    source = module(forward, words=torch.nn.Embedding(9, 4), places=torch.nn.Embedding(5, 4))
    ids = torch.tensor([[8, 0, 1]])
    model = pippin.compile(source, ids, precision="fp32", require_full=True, simulate=True)
    torch.testing.assert_close(model(ids), source(ids).detach())
    assert [placement.ran_on for placement in model.placements] == ["coreml"]
    model.save(tmp_path / "m.mlpackage")
    for compiled in (model, pippin.load(tmp_path / "m.mlpackage")):
        with pytest.raises(pippin.Error, match="from 0 to 8, and a negative one"):
            compiled(torch.tensor([[8, 0, -1]]))
