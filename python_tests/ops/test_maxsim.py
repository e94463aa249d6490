"""`maxsim`, for all pairs and for each query's own candidates."""

import random

import pytest
import torch

import ordinal_ext as ox
from ordinal_ext import reference
from python_tests.ops.compare import FLOATS, NAN, assert_all_equal, assert_equal

both_ways = pytest.mark.parametrize("own", [False, True], ids=["pairs", "candidates"])


def run(backend, queries, documents, function=ox.maxsim, **masks):
    """The scores, and the gradients of the queries and the documents."""
    inputs = [backend.leaf(rows, rows.dtype) for rows in (queries, documents)]
    scores = function(*inputs, **{name: backend.tensor(mask) for name, mask in masks.items()})
    upstream = torch.arange(scores.numel(), device=scores.device).view(scores.shape) % 3 + 1
    return scores.detach(), *torch.autograd.grad(scores, inputs, upstream.to(scores.dtype))


def score(backend, own, query, document, query_mask=None, document_mask=None):
    """The same for one query and one document, with one feature."""
    query, document = (torch.tensor(rows, dtype=torch.float32) for rows in (query, document))
    lead = (1, 1) if own else (1,)
    masks = {"query_mask": [query_mask]} if query_mask else {}
    masks |= {"document_mask": torch.tensor(document_mask).view(*lead, -1)} if document_mask else {}
    rows = query.view(1, len(query), 1), document.view(*lead, len(document), 1)
    return [result.flatten() for result in run(backend, *rows, **masks)]


@both_ways
def test_a_masked_zero_does_not_win(backend, own):
    found = score(backend, own, [1], [-2, -1, 0], document_mask=[1, 1, 0])
    assert_all_equal(found, ([-1], [-1], [0, 1, 0]))


@both_ways
@pytest.mark.parametrize("padding", [5, NAN])
def test_the_padding_of_a_query_adds_nothing(backend, own, padding):
    assert_all_equal(score(backend, own, [1, padding], [3], [1, 0]), ([3], [3, 0], [1]))


@both_ways
def test_an_empty_query_or_document_scores_zero(backend, own):
    assert_all_equal(score(backend, own, [1], [3], query_mask=[0]), ([0], [0], [0]))
    assert_all_equal(score(backend, own, [1], [3], document_mask=[0]), ([0], [0], [0]))
    assert_all_equal(score(backend, own, [], [3]), ([0], [], [0]))
    assert_all_equal(score(backend, own, [1], []), ([0], [0], []))


@pytest.mark.parametrize(
    ("queries", "documents"), [(0, (2,)), (2, (0,)), (0, (0, 3)), (2, (2, 0))], ids=str
)
def test_no_queries_or_no_documents(backend, queries, documents):
    rows = torch.ones(queries, 4, 5), torch.ones(*documents, 6, 5)
    scores, *gradients = run(backend, *rows, document_mask=torch.ones(*documents, 6).bool())
    assert scores.shape == (queries, documents[-1])
    assert_all_equal(gradients, map(torch.zeros_like, rows))


@pytest.mark.parametrize("lead", [(1,), (1, 1)], ids=["pairs", "candidates"])
@pytest.mark.parametrize(("dtype", "large"), [(torch.bfloat16, 256), (torch.float16, 2048)])
def test_half_precision_does_not_round_scores_together(backend, lead, dtype, large):
    query, document = torch.ones(1, 1, 2), torch.tensor([large, 1]).view(*lead, 1, 2)
    scores, *gradients = run(backend, query.to(dtype), document.to(dtype))
    assert (scores.item(), scores.dtype) == (large + 1, torch.float32)
    assert [gradient.dtype for gradient in gradients] == [dtype, dtype]


def problem(seed, own, draw_rows):
    """Queries, documents, and their masks. Masked rows hold NaN."""
    draw = random.Random(seed).choice
    torch.manual_seed(seed)
    queries, features = draw([1, 2, 5]), draw([1, 8, 19, 128])
    documents = (queries, draw([1, 3])) if own else (draw([1, 4, 9]),)
    rows, masks = [], {}
    for name, shape in (
        ("query_mask", (queries, draw([1, 7, 32]))),
        ("document_mask", (*documents, draw([2, 11, 150]))),
    ):
        rows.append(draw_rows((*shape, features)).to(FLOATS[seed % 4]))
        if draw([True, True, False]):
            masks[name] = torch.rand(shape) < 0.7
            masks[name].view(-1)[0] = True
            rows[-1][~masks[name]] = NAN
    return rows, masks


@both_ways
@pytest.mark.parametrize("seed", range(12))
def test_equals_the_reference_where_sums_are_exact(backend, own, seed):
    rows, masks = problem(seed, own, lambda shape: torch.randint(-2, 3, shape))
    expected = run(backend, *rows, function=reference.maxsim, **masks)
    found = run(backend, *rows, **masks)
    assert_all_equal(found, expected)
    assert found[0].is_contiguous()


@pytest.mark.parametrize("seed", range(8))
def test_a_score_has_the_same_bits_among_pairs_and_among_candidates(backend, seed):
    (queries, documents), masks = problem(100 + seed, False, torch.randn)
    scores = run(backend, queries, documents, **masks)[0]
    if "document_mask" in masks:
        masks["document_mask"] = masks["document_mask"].expand(len(queries), -1, -1)
    candidates = documents.expand(len(queries), -1, -1, -1)
    assert_equal(run(backend, queries, candidates, **masks)[0], scores)


def test_a_score_does_not_depend_on_the_padding_or_on_the_other_documents(backend):
    torch.manual_seed(0)
    queries, documents = torch.randn(3, 21, 8), torch.randn(20, 5, 8)
    scores = run(backend, queries, documents)[0]
    padded = torch.cat([torch.full((3, 6, 8), NAN), queries], 1)
    found = run(backend, padded, documents[:2], query_mask=padded[..., 0].isfinite())[0]
    assert_equal(found, scores[:, :2])


@pytest.mark.large
@both_ways
def test_any_thread_count_gives_the_same_bits(backend, set_threads, own):
    torch.manual_seed(0)
    queries, documents = torch.randn(6, 32, 128), torch.randn(6, 5, 300, 128)
    rows = queries, documents if own else documents.flatten(0, 1)
    set_threads(1)
    expected = run(backend, *rows)
    torch.testing.assert_close(
        expected, run(backend, *rows, function=reference.maxsim), rtol=1e-4, atol=1e-4
    )
    set_threads(3)
    assert_all_equal(run(backend, *rows), expected)


@pytest.mark.parametrize("lead", [(3,), (2, 2)], ids=["pairs", "candidates"])
def test_gradcheck(backend, lead):
    torch.manual_seed(0)
    rows = [backend.leaf(torch.randn(s), torch.float64) for s in ((2, 3, 2), (*lead, 4, 2))]
    assert torch.autograd.gradcheck(ox.maxsim, rows, fast_mode=True)
