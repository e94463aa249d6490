"""`maxsim` over a stored corpus: packed documents, candidates by id, and mixed precision."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ordinal_ext as ox
from ordinal_ext import reference
from python_tests.ops.compare import FLOATS, INF, NAN, assert_all_equal, assert_equal
from python_tests.ops.test_maxsim import run

HALVES = [torch.bfloat16, torch.float16]
PRECISIONS = [(dtype, dtype) for dtype in FLOATS] + [(torch.float32, half) for half in HALVES]
ROWS = torch.tensor([[1.0], [5], [-2], [3], [4]])  # of the documents [1, 5], [], [-2] and [3, 4]

both_layouts = pytest.mark.parametrize(
    "layout",
    [{"document_lengths": [2, 0, 1, 2]}, {"document_offsets": [0, 2, 2, 3, 5]}],
    ids=["lengths", "offsets"],
)


def rerank(backend, layout, candidates):
    """The scores of the query [1], and the gradient of their sum for the documents."""
    rows, given = backend.leaf(ROWS), {name: backend.tensor(each) for name, each in layout.items()}
    scores = ox.maxsim(
        backend.tensor([[[1.0]]]), rows, candidates=backend.tensor([candidates]), **given
    )
    return scores[0].detach(), torch.autograd.grad(scores, rows, torch.ones_like(scores))[0][:, 0]


@both_layouts
def test_candidates_come_in_any_order_and_may_repeat(backend, layout):
    assert_all_equal(rerank(backend, layout, [3, 0, 3]), ([4, 5, 4], [0, 1, 0, 0, 2]))


@both_layouts
def test_padding_is_not_the_last_document(backend, layout):
    assert_all_equal(rerank(backend, layout, [2, -1]), ([-2, -INF], [0, 0, 1, 0, 0]))


@both_layouts
def test_an_empty_document_is_not_padding(backend, layout):
    assert_all_equal(rerank(backend, layout, [1]), ([0], [0] * 5))


@pytest.mark.cpu_only
@both_layouts
@pytest.mark.parametrize("wrong", [4, -2, 2**62])
def test_an_id_out_of_range_is_named(backend, layout, wrong):
    with pytest.raises(ValueError, match=rf"candidates\[0, 1\] is {wrong}, .* the 4 documents"):
        rerank(backend, layout, [0, wrong])


def test_padding_has_no_gradient_whatever_comes_from_above(backend):
    rows = backend.leaf([[[1.0]]]), backend.leaf([[[2.0]]])
    scores = ox.maxsim(*rows, candidates=backend.tensor([[0, -1]]))
    found = torch.autograd.grad(scores, rows, backend.tensor([[1, NAN]]))
    assert_all_equal(found, ([[[2]]], [[[1]]]))


def test_an_empty_corpus_or_query_still_pads(backend):
    ids, nothing = torch.tensor([[-1, -1]]), torch.zeros(0, dtype=torch.int64)
    found = run(
        backend, torch.ones(1, 2, 3), torch.ones(0, 3), document_lengths=nothing, candidates=ids
    )
    assert_all_equal(found[:2], ([[-INF, -INF]], torch.zeros(1, 2, 3)))
    found = run(backend, torch.ones(1, 0, 3), torch.ones(1, 2, 3), candidates=[[0, -1]])
    assert_equal(found[0], [[0, -INF]])


@pytest.mark.parametrize("half", HALVES)
def test_the_query_is_not_rounded_to_the_precision_of_the_store(backend, half):
    query = torch.tensor([[[1.0001]]])
    assert_equal(run(backend, query, torch.ones(1, 1, 1, dtype=half))[0], query[0])


@pytest.mark.parametrize("half", HALVES)
def test_every_half_precision_value_is_read_exactly(backend, half):
    values = torch.arange(-(2**15), 2**15).short().view(half)
    documents = values[values.isfinite()].view(-1, 1, 32)
    queries = backend.tensor(torch.eye(32)[:, None])
    assert_equal(ox.maxsim(queries, backend.tensor(documents)), documents[:, 0].float().T)


def test_a_transposed_query_mask_changes_no_bit(backend):
    torch.manual_seed(0)
    rows = [backend.tensor(torch.randn(s, dtype=torch.float64)) for s in ((9, 70, 3), (20, 4, 3))]
    mask = backend.tensor(torch.rand(70, 9) < 0.7).T
    assert_equal(ox.maxsim(*rows, query_mask=mask), ox.maxsim(*rows, query_mask=mask.contiguous()))


@pytest.mark.large
def test_a_very_long_query_has_the_same_bits_on_any_threads(backend, set_threads):
    torch.manual_seed(0)
    rows = torch.randn(2, 70_000, 4).double(), torch.randn(3, 5, 4).double()
    mask = torch.rand(2, 70_000) < torch.tensor([[0.9], [0.001]])
    set_threads(1)
    expected = run(backend, *rows, query_mask=mask)
    torch.testing.assert_close(
        expected, run(backend, *rows, function=reference.maxsim, query_mask=mask)
    )
    set_threads(2)
    assert_all_equal(run(backend, *rows, query_mask=mask), expected)
    assert_equal(run(backend, rows[0][:1, mask[0]], rows[1][:1])[0], expected[0][:1, :1])


def test_autocast_does_not_round_the_store_again(backend):
    documents = backend.tensor([[[1.001]], [[1.002]]], torch.float16)
    with torch.autocast(backend.device, torch.bfloat16):
        scores = ox.maxsim(backend.tensor([[[1.0]]]), documents)
    assert_equal(scores, documents.float().view(1, 2))


@pytest.mark.parametrize("half", HALVES)
def test_autocast_reads_float32_documents_as_if_they_were_cast(backend, half):
    torch.manual_seed(0)
    rows = torch.randn(2, 40, 300), torch.randn(3, 300, 50).mT
    expected = run(backend, *(each.to(half) for each in rows))
    with torch.autocast(backend.device, half):
        found = run(backend, *rows)
    assert_equal(found[0], expected[0])
    for gradient, wanted in zip(found[1:], expected[1:], strict=True):
        assert gradient.dtype == torch.float32
        torch.testing.assert_close(gradient.to(half), wanted)


def corpus(seed, draw_rows):
    """Queries, packed documents, their lengths, and the other arguments."""
    draw = random.Random(seed).choice
    torch.manual_seed(seed)
    count, features = draw([1, 3]), draw([1, 19, 96, 128])
    lengths = torch.randint(draw([3, 40, 150]), (draw([1, 5, 9]),))
    lengths[0] += 1
    shapes = (count, draw([1, 7, 32]), features), (int(lengths.sum()), features)
    rows = [draw_rows(s).to(dtype) for s, dtype in zip(shapes, PRECISIONS[seed % 6], strict=True)]
    options = {
        "candidates": torch.randint(-1, len(lengths), (count, draw([1, 6]))).int(),
        "query_mask": torch.rand(shapes[0][:2]) < 0.7,
    }
    options["query_mask"][0, 0], options["candidates"][0, 0] = True, 0
    return *rows, lengths, options


@pytest.mark.parametrize("seed", range(18))
def test_equals_the_reference_where_sums_are_exact(backend, seed):
    *rows, lengths, options = corpus(seed, lambda shape: torch.randint(-2, 3, shape))
    if seed >= 12:
        del options["candidates"]
    options["document_offsets"] = F.pad(lengths.cumsum(0), (1, 0))
    expected = run(backend, *rows, function=reference.maxsim, **options)
    assert_all_equal(run(backend, *rows, **options), expected)


@pytest.mark.parametrize("seed", range(12))
def test_a_score_has_the_same_bits_in_every_form(backend, seed):
    queries, packed, lengths, options = corpus(100 + seed, torch.randn)
    queries, packed, lengths, ids, query_mask = map(
        backend.tensor, (queries, packed, lengths, *options.values())
    )
    offsets = F.pad(lengths.cumsum(0), (1, 0))
    mask = torch.arange(int(lengths.max()), device=backend.device).flip(0) < lengths[:, None]
    jagged = torch.nested.nested_tensor_from_jagged(packed, offsets)

    def padded(mask):
        return packed.new_full((*mask.shape, packed.shape[1]), NAN).index_put((mask,), packed)

    def scores(documents, **layout):
        return ox.maxsim(queries, documents, query_mask=query_mask, **layout)

    expected = scores(packed.to(queries.dtype), document_lengths=lengths)
    for documents, layout in (
        (packed, {"document_lengths": lengths.int()}),
        (packed.T.contiguous().T, {"document_offsets": offsets}),
        (packed, {"document_offsets": offsets.cpu()}),
        (jagged, {}),
        (padded(mask), {"document_mask": mask}),
        (padded(mask.flip(1)), {"document_lengths": lengths}),
    ):
        assert_equal(scores(documents, **layout), expected)
        chosen = expected.gather(1, ids.long().clamp(min=0)).masked_fill(ids < 0, -INF)
        assert_equal(scores(documents, candidates=ids, **layout), chosen)
    own = (each.expand(len(queries), *each.shape) for each in (padded(mask.flip(1)), lengths))
    assert_equal(scores(next(own), document_lengths=next(own)), expected)


def test_a_jagged_tensor_may_have_holes(backend):
    rows = backend.leaf(ROWS)
    jagged = torch.nested.nested_tensor_from_jagged(
        rows, backend.tensor([1, 3, 5]), backend.tensor([2, 1])
    )
    scores = ox.maxsim(backend.tensor([[[1.0]]]), jagged)
    gradient = torch.autograd.grad(scores.sum(), rows)[0]
    assert_all_equal((scores, gradient[:, 0]), ([[5, 3]], [0, 1, 0, 1, 0]))


@pytest.mark.large
def test_many_documents_on_any_threads(backend, set_threads):
    torch.manual_seed(0)
    lengths = torch.randint(4, (150_000,))
    rows = [torch.randint(-2, 3, s).float() for s in ((2, 3, 4), (int(lengths.sum()), 4))]
    ids = torch.randint(-1, len(lengths), (2, 700))
    offsets = F.pad(lengths.cumsum(0), (1, 0))
    set_threads(1)
    every = run(backend, *rows, document_offsets=offsets)
    some = run(backend, *rows, document_offsets=offsets, candidates=ids)
    assert_equal(some[0], F.pad(every[0].cpu(), (1, 0), value=-INF).gather(1, ids + 1))
    set_threads(3)
    assert_all_equal(run(backend, *rows, document_lengths=lengths), every)
    assert_all_equal(run(backend, *rows, document_lengths=lengths, candidates=ids), some)


@pytest.mark.cpu_only
def test_only_the_candidates_offsets_are_read(backend):
    query, offsets = torch.ones(1, 1, 1), torch.tensor([0, 2, 99, 3, 5])
    scores = ox.maxsim(query, ROWS, document_offsets=offsets, candidates=torch.tensor([[3, 0]]))
    assert_equal(scores, [[4, 5]])
    with pytest.raises(ValueError, match=r"document_offsets\[2\] is 99"):
        ox.maxsim(query, ROWS, document_offsets=offsets)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_the_store_may_be_a_read_only_memory_map(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS.half().numpy())
    store = torch.from_numpy(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    query = torch.ones(1, 1, 1, requires_grad=True)
    ox.maxsim(query, store, document_lengths=torch.tensor([2, 0, 1, 2])).sum().backward()
    assert_equal(query.grad, [[[7]]])


def test_gradcheck(backend):
    torch.manual_seed(0)
    rows = [backend.leaf(torch.randn(s), torch.float64) for s in ((2, 3, 2), (7, 2))]
    options = {"document_lengths": [3, 0, 4], "candidates": [[2, 0, 2], [1, 2, 0]]}
    options = {name: backend.tensor(value) for name, value in options.items()}
    assert torch.autograd.gradcheck(lambda *both: ox.maxsim(*both, **options), rows, fast_mode=True)
