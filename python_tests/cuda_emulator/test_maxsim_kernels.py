"""`maxsim`'s kernels at their seams, and what a call costs."""

import pytest
import torch
import torch.nn.functional as F

import ordinal_ext as ox
from python_tests.cuda_emulator import device
from python_tests.cuda_emulator.bags import DTYPES, integers
from python_tests.cuda_emulator.device import GPUS, emulated, kernels

POOLING_KERNELS = {
    "list_kept_rows",
    "sum_bags",
    "tabulate_and_pack",
    "multiply_and_pool",
    "combine_splits",
}
FORMS = ["padded", "mask", "padded lengths", "lengths", "offsets", "own"]
HALVES = [torch.bfloat16, torch.float16]


def corpus(form, count, rows, features, dtype=torch.float32, queries=2):
    """Documents in this form, and the arguments that describe them."""
    lengths = torch.randint(rows + 1, (count,))
    if form in ("lengths", "offsets"):
        counts = lengths if form == "lengths" else F.pad(lengths.cumsum(0), (1, 0))
        return integers(int(lengths.sum()), features, dtype=dtype), {f"document_{form}": counts}
    shape = (queries, count, rows) if form == "own" else (count, rows)
    layouts = {
        "padded": {},
        "padded lengths": {"document_lengths": lengths},
    }
    return integers(*shape, features, dtype=dtype), layouts.get(
        form, {"document_mask": torch.rand(shape) < 0.7}
    )


def check(run, queries, documents, layout, allow_tf32=False, **settings):
    """The scores with and without gradients, and those, have the CPU's bits."""

    def step(queries, documents, *arguments):
        named = dict(zip(layout, arguments, strict=True), allow_tf32=allow_tf32)
        leaves = [rows.detach().requires_grad_() for rows in (queries, documents)]
        scores = ox.maxsim(*leaves, **named)
        upstream = torch.arange(scores.numel(), device=scores.device).view(scores.shape) % 3
        gradients = torch.autograd.grad(scores, leaves, upstream.to(scores.dtype))
        return ox.maxsim(queries, documents, **named), scores.detach(), *gradients

    args = queries, documents, *layout.values()
    actual = run(step, *args, **settings)
    torch.testing.assert_close(tuple(actual), step(*args), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize(
    ("form", "by_id"), [(form, by_id) for form in FORMS for by_id in (False, True)][:-1]
)
def test_every_form_over_several_passes(run_on_gpu, form, by_id, on_host):
    documents, layout = corpus(form, 300, 4, 3)
    layout["query_mask"] = torch.tensor([[1, 0, 1], [1, 1, 1]])
    if by_id:
        layout["candidates"] = torch.randint(-1, 300, (2, 280))
    check(run_on_gpu, integers(2, 3, 3), documents, layout, l2_bytes=1, bags_on_host=on_host)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("query_rows", [5, 70])
def test_a_document_that_every_list_names_again_and_again(run_on_gpu, dtype, query_rows):
    documents, layout = corpus("offsets", 3, 150, 8, dtype)
    layout["candidates"] = torch.tensor([[1] * 9 + [0, -1], [2] + [1] * 10])
    check(run_on_gpu, integers(2, query_rows, 8, dtype=dtype), documents, layout)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("query_rows", [3, 65])
@pytest.mark.parametrize("stored", HALVES, ids=str)
@pytest.mark.parametrize("allow_tf32", [False, True])
def test_half_precision_rows_are_widened(run_on_gpu, gpu, query_rows, stored, allow_tf32):
    documents, layout = corpus("offsets", 5, 60, 84, stored)
    check(run_on_gpu, integers(1, query_rows, 84), documents, layout, allow_tf32, gpu=GPUS[gpu])


VIEWS = {
    "aligned": lambda rows: rows[..., :40],
    "late start": lambda rows: rows[..., 1:41],
    "odd width": lambda rows: rows[..., :37],
    "every other": lambda rows: rows[..., ::2],
    "odd documents": lambda rows: rows.as_strided((3, 19, 40), (961, 48, 1)),
    "expanded": lambda rows: rows[:1].expand(3, -1, -1),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("half", HALVES, ids=str)
@pytest.mark.parametrize("rounded", [False, True], ids=["widened", "rounded"])
def test_converted_rows_have_the_bits_of_a_converted_copy(run_on_gpu, view, half, rounded):
    documents = view(torch.randn(3, 20, 48).to(torch.float32 if rounded else half))
    queries = torch.randn(2, 40, documents.shape[2]).to(half if rounded else torch.float32)

    def step(queries, documents):
        leaves = [rows.detach().requires_grad_() for rows in (queries, documents)]
        with torch.autocast(queries.device.type, half, enabled=rounded):
            scores = ox.maxsim(*leaves)
        for_queries, for_documents = torch.autograd.grad(scores.sum(), leaves)
        return scores.detach(), for_queries, for_documents.to(half)

    expected = run_on_gpu(step, queries, documents.to(queries.dtype))
    torch.testing.assert_close(run_on_gpu(step, queries, documents), expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("special", [torch.nan, torch.inf, -torch.inf])
def test_scores_alone_treat_special_values_as_the_winners_do(run_on_gpu, dtype, special):
    documents = integers(3, 300, 1, dtype=dtype)
    documents[0, 0] = documents[1, 211] = documents[2] = special
    queries = torch.ones(1, 1, 1, dtype=dtype)
    (scores,) = run_on_gpu(lambda *rows: [ox.maxsim(*rows)], queries, documents)
    torch.testing.assert_close(scores, documents.amax(1).T.to(scores.dtype), equal_nan=True)


def test_more_lengths_than_are_tabulated_one_by_one(run_on_gpu):
    documents, layout = corpus("lengths", 2**17 + 4, 2, 1)
    layout["candidates"] = torch.tensor([[0, 1, 2, 3, 77_777, 2**17 + 2, 2**17 + 3]])
    args = integers(1, 2, 1), documents, *layout.values()

    def score(queries, documents, lengths, candidates):
        return [ox.maxsim(queries, documents, document_lengths=lengths, candidates=candidates)]

    torch.testing.assert_close(run_on_gpu(score, *args), score(*args), rtol=0, atol=0)


@pytest.mark.parametrize("form", FORMS)
def test_scores_take_one_kernel_beside_the_poolings_and_write_no_indices(form):
    count, query_rows = 50, 64
    documents, layout = corpus(form, count, 4, 2)
    queries, query_mask = integers(2, query_rows, 2), torch.ones(2, query_rows, dtype=torch.bool)

    def written_bytes():
        with emulated(bags_on_host=False):
            ox.maxsim(queries, documents, query_mask=query_mask, **layout)
        assert [name for name in kernels() if name not in POOLING_KERNELS] == ["sum_maxima"]
        return device.counts().output_bytes, device.counts().workspace_bytes

    outputs, workspace = written_bytes()
    assert outputs == 2 * count * 4
    queries.requires_grad_()
    indices = 2 * count * query_rows * 8
    assert written_bytes() == (outputs + indices, workspace + indices)


def test_torch_runs_no_kernel_of_its_own():
    documents, layout = corpus("mask", 5, 4, 2, torch.float16)
    queries, candidates = integers(2, 3, 2), torch.tensor([[4, -1], [0, 0]], dtype=torch.int32)
    layout |= {"candidates": candidates, "query_mask": queries[..., 0] > 0}
    with emulated(), torch.profiler.profile() as profile:
        ox.maxsim(queries, documents, **layout)
    called = {event.name for event in profile.events() if event.name.startswith("aten::")}
    views_and_allocations = {"unsqueeze", "as_strided", "contiguous", "empty", "empty_strided"}
    assert "aten::unsqueeze" in called  # so the profiler does see torch's ops
    assert called <= {f"aten::{name}" for name in views_and_allocations}


@pytest.mark.parametrize("form", ["padded", "mask", "offsets"])
def test_the_workspace_does_not_grow_with_the_corpus(form):
    def workspace(count):
        documents, layout = corpus(form, count, 2, 1)
        with emulated(bags_on_host=False, l2_bytes=1, multiprocessors=1):
            ox.maxsim(integers(2, 3, 1), documents, **layout)
        return device.counts().workspace_bytes

    assert workspace(1000) == workspace(128)


@pytest.mark.skipif(device.SANITIZED, reason="this build counts no accesses")
def test_candidates_by_offsets_cost_the_same_in_any_corpus():
    def accesses(count):
        layout = {
            "document_offsets": 3 * torch.arange(count + 1),
            "candidates": torch.eye(2).long(),
        }
        with emulated(bags_on_host=False):
            ox.maxsim(torch.ones(2, 3, 4), torch.ones(3 * count, 4), **layout)
        return device.counts().input_accesses

    assert 0 < accesses(2) == accesses(100_000)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((2, 2, 1), {"candidates": [[0, 2]]}),
        ((2, 2, 1), {"candidates": [[-2]], "document_mask": [[1, 1], [1, 0]]}),
        ((2, 2, 1), {"document_lengths": [1, 3]}),
        ((4, 1), {"document_lengths": [1, 2]}),
        ((4, 1), {"document_lengths": [-1, 4, 1]}),
        ((4, 1), {"document_offsets": [1, 4]}),
        ((4, 1), {"document_offsets": [0, 3]}),
        ((4, 1), {"document_offsets": [0, 3, 2, 4]}),
        ((4, 1), {"document_offsets": [0, -(2**63), 2**63 - 1, 4]}),
    ],
)
def test_a_bad_value_on_the_device_trips_an_assertion_in_the_words_of_the_host(shape, layout):
    args = torch.ones(1, 1, 1), torch.ones(shape)
    layout = {name: torch.tensor(values) for name, values in layout.items()}
    with pytest.raises(ValueError, match="|".join(layout)) as on_host:
        ox.maxsim(*args, **layout)
    with emulated(bags_on_host=False), pytest.raises(RuntimeError, match="assert") as on_device:
        ox.maxsim(*args, **layout)
    assert str(on_host.value) in str(on_device.value)


def test_a_graph_capture_refuses_lengths_on_the_host():
    refused = pytest.raises(ValueError, match=r"document_lengths is on cpu.* graph")
    with emulated(capturing=True), refused:
        ox.maxsim(torch.ones(1, 1, 1), torch.ones(2, 1), document_lengths=torch.tensor([2]))
