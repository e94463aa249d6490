"""Each bad argument raises, and the message names the argument and the offending value."""

from functools import partial

import pytest
import torch

import ordinal_ext as ox

ERRORS = (TypeError, ValueError, RuntimeError)
T = torch.tensor
MASK = {"x": torch.zeros(2, 5, 2), "lengths": None, "mask": torch.ones(2, 5).bool()}
BATCH = {"lengths": None, "batch": T([0, 1, 0, 1, 1])}


def on(backend, arguments):
    return {
        key: value.to(backend.device) if torch.is_tensor(value) else value
        for key, value in arguments.items()
    }


def hinge(backend, **changes):
    arguments = {"scores": torch.zeros(3), "ranks": T([0, 1, 2]), "num_ranks": 3}
    return ox.adjacent_rank_hinge(**on(backend, arguments | changes))


def pool(backend, function=ox.bag_max_conv, **changes):
    arguments = {"x": torch.zeros(5, 2), "weight": torch.zeros(3, 2), "lengths": T([2, 3])}
    return function(**on(backend, arguments | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scores": [0.0, 1.0, 2.0]}, "scores.*list"),
        ({"scores": T([0, 1, 2])}, "scores.*int64"),
        ({"scores": torch.zeros(3).to_sparse()}, "scores.*sparse"),
        ({"scores": torch.zeros(3, 2)}, r"scores and ranks.*\[3, 2\] and \[3\]"),
        ({"scores": torch.zeros(1, 3)}, r"scores and ranks.*\[1, 3\] and \[3\]"),
        ({"ranks": T([0.0, 1.0, 2.0])}, "ranks.*float32"),
        ({"ranks": T([True, False, True])}, "ranks.*bool"),
        ({"num_ranks": 0}, "num_ranks is 0"),
        ({"num_ranks": 65537}, "num_ranks is 65537"),
        ({"num_ranks": 3.0}, "num_ranks.*3.0"),
        ({"margin": float("nan")}, "margin.*nan"),
        ({"margin": "1"}, "margin.*'1'"),
        ({"pairs": "some"}, "pairs is 'some'"),
        ({"reduction": "none"}, "reduction is 'none'"),
        ({"bridge_gaps": "no"}, "bridge_gaps is 'no'"),
        ({"ignore_index": None}, "ignore_index.*None"),
        ({"ignore_index": 2**70}, f"ignore_index is {2**70}"),
    ],
)
def test_hinge_arguments(backend, changes, message):
    with pytest.raises(ERRORS, match=message):
        hinge(backend, **changes)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        (T([1, 2, 3]), r"ranks holds 3 .* 0\.\.2"),
        (T([0, -1, 2]), "ranks holds -1"),
        (T([0, 1, 156], dtype=torch.uint8), "ranks holds 156"),
        (T([0, 1, 2**32]), f"ranks holds {2**32}"),
        (T([0, 1, -100]).view(torch.uint64), "ranks holds"),
    ],
)
def test_ranks_out_of_range(backend, ranks, message):
    with pytest.raises(ERRORS, match=message):
        hinge(backend, ranks=ranks)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": [[0.0, 0.0]]}, "x.*list"),
        ({"x": torch.zeros(5)}, r"x.*\[5\]"),
        ({"x": torch.zeros(5, 2, dtype=torch.int32)}, "x.*int32"),
        ({"x": torch.zeros(3, 5, 2)}, "lengths has 2 entries, but x has 3 bags"),
        ({"weight": torch.zeros(2)}, r"weight.*\[2\]"),
        ({"weight": torch.zeros(3, 4)}, "weight.*4 features.*has 2"),
        ({"weight": torch.zeros(3, 2, 0)}, r"weight.*\[3, 2, 0\]"),
        ({"weight": torch.zeros(3, 2).double()}, "weight is float64, but x is float32"),
        ({"bias": torch.zeros(2)}, r"bias.*\[3\].*\[2\]"),
        ({"bias": torch.zeros(3).half()}, "bias is float16"),
        ({"bias": 1.0}, "bias.*float"),
        ({"lengths": None}, "needs lengths.* offsets"),
        ({"lengths": [2, 3]}, "lengths.*list"),
        ({"lengths": T([2.0, 3.0])}, "lengths.*float32"),
        ({"lengths": T([[2, 3]])}, r"lengths.*\[1, 2\]"),
        ({"offsets": T([0, 2, 5])}, "lengths or offsets, not both"),
        ({"lengths": None, "offsets": T([], dtype=torch.int64)}, "offsets.*empty"),
        ({"x": torch.zeros(2, 5, 2), "lengths": None, "offsets": T([0, 2, 5])}, "offsets.*padded"),
        ({"activation": "gelu"}, "activation is 'gelu'"),
        ({"padding": -1}, "padding is -1"),
        ({"padding": "same"}, "padding.*'same'"),
        ({"allow_tf32": "yes"}, "allow_tf32 is 'yes'"),
        ({"num_bags": 2}, "num_bags is 2.*only with batch"),
        ({"batch": BATCH["batch"]}, "lengths or batch, not both"),
        (MASK | {"lengths": T([2, 3])}, "lengths or mask, not both"),
        (MASK | {"batch": BATCH["batch"]}, "mask or batch, not both"),
        (MASK | {"mask": [[1] * 5] * 2}, "mask.*list"),
        (MASK | {"mask": T([[0, -torch.inf, 0, 0, 0]] * 2)}, "mask is torch.float32.*bool"),
        (MASK | {"mask": torch.ones(2, 5, 1).bool()}, r"mask.*\[2, 5, 1\].*needs \[2, 5\]"),
        (MASK | {"mask": torch.ones(1, 5).bool()}, r"mask.*\[1, 5\].*needs \[2, 5\]"),
        (MASK | {"x": torch.zeros(2, 5)}, r"mask goes with a padded x.*\[2, 5\]"),
        (MASK | {"padding": 1, "return_indices": True}, "padding is 1.*return_indices"),
        (BATCH | {"batch": torch.zeros(5)}, "batch.*integer.*float32"),
        (BATCH | {"batch": torch.zeros(5).bool()}, "batch.*integer.*bool"),
        (BATCH | {"batch": T([0, 1])}, r"batch.*\[2\].*needs \[5\]"),
        (BATCH | {"x": torch.zeros(5, 1, 2)}, r"batch goes with a packed x.*\[5, 1, 2\]"),
        (BATCH | {"num_bags": -1}, "num_bags is -1"),
        (BATCH | {"num_bags": 2**63 - 1}, f"num_bags is {2**63 - 1}"),
        (BATCH | {"num_bags": 2.0}, "num_bags.*2.0"),
        (BATCH | {"padding": 2, "return_indices": True}, "padding is 2.*return_indices"),
    ],
)
def test_bag_arguments(backend, changes, message):
    for function in (ox.bag_max_conv, partial(ox.bag_topk_conv, k=2)):
        with pytest.raises(ERRORS, match=message):
            pool(backend, function, **changes)


@pytest.mark.parametrize("k", [0, -1, 65, 2.0, True, None])
def test_k(k):
    with pytest.raises(ERRORS, match=f"k .*is {k}"):
        ox.bag_topk_conv(torch.zeros(1, 5, 2), torch.zeros(3, 2), k=k)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"batch": T([0, -1, 0, 0, 0])}, r"batch\[1\] is -1"),
        ({"batch": T([-3] * 5)}, r"batch\[0\] is -3"),
        ({"batch": T([0, 4, 0, 0, 0]), "num_bags": 4}, r"batch\[1\] is 4"),
        ({"batch": BATCH["batch"].to("meta")}, "batch is on meta, but x is on cpu"),
    ],
)
def test_a_bad_batch(changes, message):
    with pytest.raises(ERRORS, match=message):
        ox.bag_max_conv(torch.zeros(5, 2), torch.zeros(3, 2), **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queries": [[[0.0]]]}, "queries.*list"),
        ({"documents": None}, "documents.*None"),
        ({"queries": torch.zeros(3, 4)}, r"queries.*\[3, 4\] and \[5, 6, 4\]"),
        ({"documents": torch.zeros(6, 4)}, r"\[6, 4\], need document_lengths or document_offsets"),
        ({"documents": torch.zeros(5, 6, 7)}, r"\[2, 3, 4\] and \[5, 6, 7\]"),
        ({"documents": torch.zeros(1, 2, 6, 4)}, r"\[2, 3, 4\] and \[1, 2, 6, 4\]"),
        ({"documents": torch.zeros(5, 6, 4).double()}, "documents.*float32 and torch.float64"),
        ({"queries": torch.zeros(2, 3, 4).half()}, "documents.*float16 and torch.float32"),
        ({"document_offsets": torch.arange(6)}, "document_offsets go with packed"),
        ({"document_lengths": torch.ones(5)}, "document_lengths.*integer.*float32"),
        ({"document_lengths": torch.ones(4).long()}, r"document_lengths.*\[4\].*need \[5\]"),
        ({"document_lengths": torch.arange(3, 8)}, r"document_lengths\[4\] is 7.*0\.\.6"),
        (
            {"document_lengths": torch.ones(5).long(), "document_mask": torch.ones(5, 6).bool()},
            "document_mask or document_lengths, not both",
        ),
        (
            {"documents": torch.zeros(6, 4), "document_lengths": torch.tensor([2, 3])},
            "sum to the 6 rows of documents, but they sum to 5",
        ),
        (
            {"documents": torch.zeros(6, 4), "document_offsets": torch.tensor([0, 5])},
            r"end at the 6 rows of documents, but document_offsets\[1\] is 5",
        ),
        (
            {"documents": torch.zeros(6, 4), "document_offsets": torch.tensor([1, 6])},
            r"document_offsets\[0\] is 1",
        ),
        ({"candidates": [[0], [1]]}, "candidates.*list"),
        ({"candidates": torch.zeros(2, 1)}, "candidates.*integer.*float32"),
        ({"candidates": torch.zeros(2).long()}, r"candidates.*\[2\], but must be \[2, C\]"),
        (
            {"documents": torch.zeros(2, 1, 6, 4), "candidates": torch.zeros(2, 1).long()},
            "each query's own, so drop candidates",
        ),
        ({"query_mask": torch.ones(2, 3)}, "query_mask is torch.float32.*bool"),
        ({"query_mask": torch.ones(1, 3).bool()}, r"query_mask.*\[1, 3\].*needs \[2, 3\]"),
        ({"document_mask": torch.ones(5, 6)}, "document_mask is torch.float32.*bool"),
        ({"document_mask": torch.ones(6, 5).bool()}, r"document_mask.*\[6, 5\].*needs \[5, 6\]"),
        ({"allow_tf32": 2}, "allow_tf32 is 2"),
    ],
)
def test_maxsim_arguments(changes, message):
    arguments = {"queries": torch.zeros(2, 3, 4), "documents": torch.zeros(5, 6, 4)}
    with pytest.raises(ERRORS, match=message):
        ox.maxsim(**arguments | changes)


@pytest.mark.parametrize(
    ("shape", "layout", "message"),
    [
        ((5, 2), {"lengths": T([2, 2])}, "lengths must sum to the 5 rows.* 4"),
        ((5, 2), {"lengths": T([3, 3])}, "lengths must sum to the 5 rows.* 6"),
        ((5, 2), {"lengths": T([-1, 6])}, r"lengths\[0\] is -1"),
        ((5, 2), {"lengths": T([2**63 - 1, 2**63 - 1, 7])}, r"lengths\[0\] is 9223372036854775807"),
        ((5, 2), {"offsets": T([1, 2, 5])}, r"offsets\[0\] is 1"),
        ((5, 2), {"offsets": T([0, 4, 2, 5])}, r"offsets\[1\] is 4 and offsets\[2\] is 2"),
        ((5, 2), {"offsets": T([0, 2, 4])}, r"5 rows.*offsets\[2\] is 4"),
        ((5, 2), {"offsets": T([0, 2, 9])}, r"5 rows.*offsets\[2\] is 9"),
        ((2, 5, 2), {"lengths": T([2, 6])}, r"lengths\[1\] is 6.*0\.\.5"),
    ],
)
def test_bad_lengths_and_offsets_on_the_host(backend, shape, layout, message):
    with pytest.raises(ERRORS, match=message):
        ox.bag_max_conv(
            backend.tensor(torch.zeros(shape)), backend.tensor(torch.zeros(3, 2)), **layout
        )


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_nested_tensors_that_are_not_bags(device):
    bags, weight = (
        [torch.zeros(2, 4, device=device), torch.zeros(3, 4, device=device)],
        torch.zeros(1, 4, device=device),
    )
    jagged = torch.nested.nested_tensor(bags, layout=torch.jagged)
    with pytest.raises(ERRORS, match="own lengths"):
        ox.bag_max_conv(jagged, weight, lengths=T([2, 3]))
    with pytest.raises(ERRORS, match="ragged rows"):
        ox.bag_max_conv(jagged.transpose(1, 2), weight)
    with pytest.raises(ERRORS, match=r"torch\.jagged"):
        ox.bag_max_conv(torch.nested.nested_tensor(bags), weight)


def test_a_result_that_cannot_be_allocated_says_memory_and_its_size():
    with pytest.raises(MemoryError, match=r"out of memory.* 8e\+03 GB .*\[1000000000002\] on cpu"):
        ox.bag_max_conv(torch.ones(2, 1), torch.ones(1, 1), batch=torch.tensor([0, 10**12]))
