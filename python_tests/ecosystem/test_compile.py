"""`torch.compile` and `torch.export`."""

import io

import pytest
import torch
from torch.export import Dim

import ordinal_ext as ox
from python_tests.ecosystem.subjects import (
    BAGS,
    LOSSES,
    batch,
    build,
    conv,
    every_subject,
    objective,
    step,
)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    yield
    torch.compiler.set_stance("default")


def assert_one_graph_serves_every_size(name, device, backend):
    model = build(name, device)
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for rows in (23, 8, 61):
        inputs = batch(name, device, rows, seed=rows)
        torch.testing.assert_close(step(model, *inputs, forward=compiled), step(model, *inputs))
        torch.compiler.set_stance("fail_on_recompile")


@every_subject
def test_one_graph_serves_every_size(name, device):
    assert_one_graph_serves_every_size(name, device, "aot_eager")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "pos_at_top_loss",
        "PosAtTopLoss-tasks",
        "OrdinalHead-CNNPORLoss",
        "BagMaxConv-packed",
        "bag_max_conv-mask",
        "BagTopKConv-batch",
        "maxsim",
    ],
)
def test_one_inductor_graph_serves_every_size(name, device):
    assert_one_graph_serves_every_size(name, device, "inductor")


@pytest.mark.slow
def test_options_may_be_arguments_of_the_compiled_function():
    def loss(x, ranks, real, whole):
        return (
            ox.adjacent_rank_hinge(x[:, 0], ranks, whole, margin=real)
            + ox.cnnpor_loss(x[:, :4], x[:, 0], ranks, C=real, margin=real)
            + ox.pos_at_top_loss(x[:, 0], ranks, margin=real, top_k=whole)
        )

    compiled = torch.compile(loss, backend="aot_eager", fullgraph=True, dynamic=True)
    for options in ((0.5, 7), (2.5, 9)):
        inputs = *batch("cnnpor_loss"), *options
        torch.testing.assert_close(compiled(*inputs), loss(*inputs))


def test_jagged_bags_compile(device):
    layer = conv().to(device)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
    for rows in (23, 61):
        x, lengths = batch("BagMaxConv-packed", device, rows)
        offsets = torch.nn.functional.pad(lengths.cumsum(0), (1, 0))
        results = []
        for forward in (compiled, layer):
            bags = torch.nested.nested_tensor_from_jagged(x.requires_grad_(), offsets)
            output = forward(bags)
            results.append([output, *torch.autograd.grad(output.sum(), [x, layer.weight])])
        torch.testing.assert_close(*results)
        torch.compiler.set_stance("fail_on_recompile")


@pytest.mark.parametrize("name", ["OrdinalHead-CNNPORLoss", "BagMaxConv-packed"])
def test_autocast_compiles(name, device):
    model, inputs = build(name, device), batch(name, device)
    forward = torch.autocast(device.type, torch.bfloat16)(model.forward)
    compiled = torch.compile(forward, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(
        step(model, *inputs, forward=compiled), step(model, *inputs, forward=forward)
    )


@pytest.mark.parametrize("name", ["OrdinalHead-CNNPORLoss", "BagMaxConv-packed"])
def test_per_sample_gradients_compile(name, device):
    model, (x, integers) = build(name, device).requires_grad_(False), batch(name, device)
    gradient = torch.func.vmap(torch.func.grad(lambda x: objective(model(x, integers))))
    compiled = torch.compile(gradient, backend="aot_eager", fullgraph=True)
    samples = torch.stack([x, -x, x.flip(0)])
    torch.testing.assert_close(compiled(samples), gradient(samples))


def test_a_bad_rank_still_raises_when_compiled():
    compiled = torch.compile(ox.cnnpor_loss, backend="aot_eager", fullgraph=True)
    with pytest.raises((ValueError, RuntimeError), match=r"3.*0\.\.2"):
        compiled(torch.zeros(2, 3), torch.zeros(2), torch.tensor([0, 3]))


@pytest.mark.parametrize(
    ("name", "strict"),
    [(name, False) for name in LOSSES | BAGS]
    + [
        (name, True)
        for name in (
            "cnnpor_loss",
            "PosAtTopLoss-tasks",
            "BagMaxConv-packed",
            "BagTopKConv-batch",
            "maxsim",
        )
    ],
)
def test_an_exported_program_is_saved_loaded_and_trained(name, strict, device):
    model, file = build(name, device), io.BytesIO()
    shapes = ({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
    program = torch.export.export(model, batch(name, device), dynamic_shapes=shapes, strict=strict)
    torch.export.save(program, file)
    file.seek(0)
    inputs = batch(name, device, rows=40, seed=1)
    loaded = torch.export.load(file).module()
    torch.testing.assert_close(step(loaded, *inputs), step(model, *inputs))


@pytest.mark.parametrize("name", ["adjacent_rank_hinge", "BagMaxConv-packed"])
def test_an_exported_program_runs_under_vmap(name):
    model, (x, integers) = build(name), batch(name)
    program = torch.export.export(model, (x, integers)).module()
    found = torch.vmap(program, (0, None))(torch.stack([x, -x]), integers)
    torch.testing.assert_close(found, torch.stack([model(x, integers), model(-x, integers)]))
