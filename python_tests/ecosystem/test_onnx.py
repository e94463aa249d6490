"""ONNX and TorchScript."""

import io

import pytest
import torch
from torch import nn
from torch.export import Dim

import ordinal_ext as ox

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
NAMES = ["x", "lengths", "mask"]


class Padded(nn.Module):
    """Every pooling op, with each way to give padded bags."""

    def __init__(self):
        super().__init__()
        self.best = ox.nn.BagMaxConv(4, 5, window=3, padding=1, activation="relu")
        self.top = ox.nn.BagTopKConv(4, 3, k=4, window=2)
        self.tied = ox.nn.BagMaxConv.from_linear(nn.Linear(4, 6), share=True)
        for parameter in self.parameters():  # sums are then exact, and ties common
            parameter.data = torch.randint_like(parameter, -2, 3)

    def forward(self, x, lengths, mask):
        full, kept = x.nan_to_num(), mask.bool()
        own = torch.stack([x, -x], 1), torch.stack([kept, kept], 1)
        return (
            *self.best(full, lengths, return_indices=True),
            *self.top(x, mask=mask, return_indices=True),
            self.tied(full),
            ox.maxsim(x, x, query_mask=mask, document_mask=mask),
            ox.maxsim(full, own[0], document_mask=own[1]),
            ox.maxsim(full, full.half(), document_lengths=lengths, candidates=mask[:, :1] - 1),
        )


class Packed(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = ox.nn.BagMaxConv(4, 5)

    def forward(self, x, batch):
        return self.layer(x, batch=batch, num_bags=3)


def draw(bags, rows):
    torch.manual_seed(bags)
    mask = torch.rand(bags, rows) < torch.linspace(0.9, 0, bags)[:, None]
    x = torch.randint(-3, 4, (bags, rows, 4)).masked_fill(~mask[..., None], 9).float()
    return x.where(x < 9, torch.nan), torch.randint(rows + 1, (bags,)), mask.long()


def export(model, inputs, dynamo):
    """The bytes of the ONNX model, for any number of bags and rows."""
    axes = [{0: "bags", 1: "rows"}, {0: "bags"}, {0: "bags", 1: "rows"}]
    if dynamo:
        shapes = [dict.fromkeys(each, Dim.DYNAMIC) for each in axes]
        program = torch.onnx.export(model.eval(), inputs, dynamic_shapes=shapes, verbose=False)
        return program.model_proto.SerializeToString()
    file, axes = io.BytesIO(), dict(zip(NAMES, axes, strict=True))
    torch.onnx.export(model, inputs, file, dynamo=False, input_names=NAMES, dynamic_axes=axes)
    return file.getvalue()


@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "torchscript"])
def test_onnx_runtime_gives_the_same_values_at_other_sizes(dynamo):
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    torch.manual_seed(0)
    model = Padded()
    stored = export(model, draw(3, 7), dynamo)
    assert {node.domain for node in onnx.load_from_string(stored).graph.node} == {""}

    session = runtime.InferenceSession(stored)
    problems = [draw(*sizes) for sizes in ((3, 7), (8, 40), (1, 1), (5, 2))]
    problems[1][0][0, 20:] = torch.nan  # in rows that are kept, too
    for inputs in problems:
        found = session.run(None, {name: x.numpy() for name, x in zip(NAMES, inputs, strict=True)})
        torch.testing.assert_close(
            tuple(map(torch.from_numpy, found)), model(*inputs), rtol=0, atol=0, equal_nan=True
        )


@pytest.mark.parametrize("dynamo", [True, False], ids=["export", "torchscript"])
def test_onnx_says_to_pad_packed_bags(dynamo):
    pytest.importorskip("onnxscript")
    inputs = torch.ones(5, 4), torch.tensor([0, 2, 1, 0, 2])
    with pytest.raises(RuntimeError, match=r"pad them to \[B, L, d\]"):
        torch.onnx.export(Packed().eval(), inputs, io.BytesIO(), dynamo=dynamo, verbose=False)


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_trace_is_saved_loaded_and_trained_at_other_sizes():
    def packed(rows):
        return torch.randn(rows, 4), torch.arange(rows) % 3

    for model, example, inputs in (
        (Padded(), draw(3, 7), draw(8, 40)),
        (Packed(), packed(5), packed(11)),
    ):
        file = io.BytesIO()
        torch.jit.save(torch.jit.trace(model, example), file)
        file.seek(0)
        results = []
        for each in (torch.jit.load(file), model):
            outputs = each(*inputs)
            results.append(
                [outputs, torch.autograd.grad(outputs[0].sum(), next(each.parameters()))]
            )
        torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("traced", [True, False], ids=["trace", "export"])
def test_maxsim_recorded_without_gradients_still_trains(traced):
    class Search(nn.Module):
        def __init__(self):
            super().__init__()
            self.queries = nn.Parameter(torch.randn(2, 3, 4))

        def forward(self, x, mask):
            return ox.maxsim(2 * self.queries, x, document_mask=mask)

    model, (x, _, mask) = Search(), draw(3, 7)
    with torch.set_grad_enabled(traced):
        record = torch.jit.trace if traced else lambda *given: torch.export.export(*given).module()
        recorded = record(model, (x, mask))
    found = [torch.autograd.grad(each(x, mask).sum(), each.queries) for each in (recorded, model)]
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_trace_refuses_what_it_would_get_wrong():
    x, batch = torch.ones(2, 1), torch.tensor([0, 1])
    with pytest.raises(ValueError, match="needs num_bags"):
        torch.jit.trace(lambda x, batch: ox.bag_max_conv(x, x, batch=batch), (x, batch))


def scores(queries, documents):
    return ox.maxsim(queries, documents)


@pytest.mark.parametrize("subject", [Packed(), scores, ox.bag_max_conv, ox.bag_topk_conv])
def test_scripting_says_what_to_use(subject):
    with pytest.raises(RuntimeError, match=r"use torch\.export or torch\.jit\.trace"):
        torch.jit.script(subject)
