"""The ops as `torch.library` sees them."""

import os
import subprocess
import sys

import pytest
import torch

import ordinal_ext as ox
from ordinal_ext import _native
from python_tests.ops.compare import FLOATS, assert_all_equal

OPS = torch.ops.ordinal_ext


def bag_inputs(device, dtype=torch.float32):
    torch.manual_seed(0)
    floats = [
        torch.randn(shape, device=device, dtype=dtype, requires_grad=True)
        for shape in ((9, 4), (3, 4, 2), (3,))
    ]
    return *floats, torch.tensor([5, 0, 4], device=device)


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_opcheck(device, dtype):
    x, weight, *_ = bag_inputs(device, dtype)
    ranks = torch.arange(36, device=device).view(9, 4) % 3
    torch.library.opcheck(OPS.rank_hinge, (x, ranks, 3, 1.0, False, True, False, -100))
    weights = weight.detach()[0, :, 0].abs(), x.detach()[:, 1].abs(), None
    rows, options = (
        (x, x.detach()[:, 0].clone().requires_grad_(), ranks[:, 0]),
        (False, True, False, -100),
    )
    torch.library.opcheck(OPS.cnnpor_loss, (*rows, *weights, 2.0, 1.0, *options))
    torch.library.opcheck(OPS.pos_at_top_loss, (x, ranks, 1.0, 2, True, -100))


def test_the_ops_of_stored_programs_are_bag_max_conv(device):
    x, weight, bias, lengths = bag_inputs(device)
    options = {"lengths": lengths, "padding": 1, "activation": "tanh", "return_indices": True}
    expected = ox.bag_max_conv(x, weight, bias, **options)
    gradients = torch.autograd.grad(expected[0].sum(), (x, weight, bias))
    values, indices = OPS.bag_max(x, weight, bias, None, lengths, 1, 2)
    assert_all_equal((values, indices), expected)
    assert_all_equal(torch.autograd.grad(values.sum(), (x, weight, bias)), gradients)
    saved = torch.ones_like(values), values, indices, x, weight, None, lengths
    assert_all_equal(OPS.bag_max_backward(*saved, 1, 2, True, True, True), gradients)


@pytest.mark.parametrize(
    ("dtype", "top", "groups", "wide"),
    [
        (torch.float32, None, 1, False),
        (torch.float64, 2, 3, False),
        (torch.bfloat16, None, 3, True),
    ],
)
def test_opcheck_of_bag_pool(device, dtype, top, groups, wide):
    x, weight, bias, lengths = bag_inputs(device, dtype)
    order = torch.randperm(9, device=device)
    inputs = x, weight, bias, None, lengths, order, 1, 2, top, groups, wide, False
    torch.library.opcheck(OPS.bag_pool, inputs)
    with torch.no_grad():
        values, indices, table = OPS.bag_pool(*inputs)
    saved = values, indices, x.detach(), weight.detach(), table, order
    torch.library.opcheck(
        OPS.bag_pool_backward, (values + 1, *saved, 1, 2, groups, True, False, True)
    )


def test_opcheck_of_the_ops_that_list_rows(device):
    integers = torch.arange(12, device=device).view(3, 4) % 3
    torch.library.opcheck(OPS.mask_rows, (integers,))
    torch.library.opcheck(OPS.batch_rows, (integers[0], 5))


def test_both_ops_compile_into_one_graph(device):
    *floats, lengths = bag_inputs(device)
    ranks = torch.arange(9, device=device).view(3, 3) % 2

    def loss(*floats):
        return ox.adjacent_rank_hinge(
            ox.bag_max_conv(*floats, lengths=lengths, activation="tanh"), ranks, 2
        )

    eager, compiled = loss(*floats), torch.compile(loss, fullgraph=True)(*floats)
    assert_all_equal(
        (compiled, *torch.autograd.grad(compiled, floats)),
        (eager, *torch.autograd.grad(eager, floats)),
    )


def test_the_backward_op_does_not_trust_its_indices(backend):
    x, weight = backend.tensor(torch.ones(1, 2, 3)), backend.tensor(torch.ones(3, 3))
    indices, upstream = backend.tensor([[-7, 2, 2**40]]), backend.tensor(torch.ones(1, 3))
    grad_x, grad_weight, _ = OPS.bag_max_backward(
        upstream, None, indices, x, weight, None, None, 0, 0, True, True, False
    )
    assert not grad_x.any()
    assert not grad_weight.any()


def isa_under(cap):
    command = [sys.executable, "-c", "import ordinal_ext as ox; print(ox.build_info()['isa'])"]
    return subprocess.run(
        command, env=os.environ | {"ORDINAL_EXT_ISA": cap}, capture_output=True, text=True
    )


def test_the_environment_caps_the_instruction_set():
    assert isa_under("baseline").stdout.strip() == "baseline"
    assert isa_under("avx512").stdout.strip() == _native.available_isas()[-1]
    assert "ORDINAL_EXT_ISA is 'sse9'" in isa_under("sse9").stderr


@pytest.mark.parametrize("keeps_winners", [True, False])
@pytest.mark.parametrize("packed", [True, False], ids=["packed", "padded"])
def test_opcheck_of_maxsim(device, packed, keeps_winners):
    queries = torch.randn(2, 3, 4, device=device, requires_grad=True)
    shape = (1, 9, 4) if packed else (2, 3, 5, 4)
    documents = torch.randn(shape, device=device, dtype=torch.float16, requires_grad=True)
    offsets, ids = (torch.tensor(x, device=device) for x in ([[0, 5, 5, 9]], [[2, 0], [2, 1]]))
    inputs = queries, documents, *((offsets, None, ids) if packed else (None, None, None))
    masks = queries[..., 0] > 0, None if packed else documents[..., 0] > 0
    torch.library.opcheck(OPS.maxsim, (*inputs, *masks, keeps_winners, False))
    inputs = [None if each is None else each.detach() for each in inputs]
    scores, winners = OPS.maxsim(*inputs, *masks, True, False)
    torch.library.opcheck(OPS.maxsim_backward, (*inputs, scores, winners, True, keeps_winners))
