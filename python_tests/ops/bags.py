"""Seeded problems for the pooling ops, and a way to run them."""

import random

import torch

import ordinal_ext as ox
from python_tests.ops.compare import NAN


def problem(seed, *, exact=False, dtype=torch.float32):
    """x, weight, bias and lengths. Small integers make every sum exact, and ties common."""
    draw = random.Random(seed).choice
    torch.manual_seed(seed)
    features, window = draw([1, 3, 8, 13, 32, 71, 128, 135]), draw([1, 1, 1, 2, 3, 5])
    filters = draw([1, 3, 7, 16, 19, 40, 65, 130])
    lengths = torch.randint(0, draw([3, 12, 60, 200]), (draw([1, 2, 5, 12]),))
    lengths[-1] += 1
    shapes = (int(lengths.sum()), features), (filters, features, window), (filters,)
    x, weight, bias = (
        torch.randint(-2, 3, shape) if exact else torch.randn(shape) for shape in shapes
    )
    weight = weight if exact else weight / (features * window) ** 0.5
    return x.to(dtype), weight.to(dtype), bias.to(dtype), lengths


def run(backend, x, weight, bias, lengths=None, *, module=ox, function=None, **options):
    """Values, indices, and the gradients of x, weight and bias. With `k`, those of the top k."""
    function = function or (module.bag_topk_conv if "k" in options else module.bag_max_conv)
    inputs = [backend.leaf(tensor, tensor.dtype) for tensor in (x, weight, bias)]
    for name, layout in (options | {"lengths": lengths}).items():
        if name in ("lengths", "mask", "batch") and layout is not None:
            options[name] = backend.tensor(layout)
    if options.get("padding") and lengths is None:  # a mask or a batch then has no indices
        values, indices = function(*inputs, **options), torch.zeros(0)
    else:
        values, indices = function(*inputs, return_indices=True, **options)
    upstream = torch.arange(values.numel(), device=values.device).view_as(values) % 5 - 2
    return values.detach(), indices, *torch.autograd.grad(values, inputs, upstream.to(values.dtype))


def pad_bags(x, lengths):
    return torch.nn.utils.rnn.pad_sequence(
        x.split(lengths.tolist()), batch_first=True, padding_value=NAN
    )


def scatter(x, lengths, layout):
    """The packed bags spread at random as a `"mask"` or a `"batch"`.

    Returns the new x, the arguments that go with it, and the index at which it holds the old.
    """
    generator = torch.Generator().manual_seed(len(x))
    if layout == "mask":
        shuffled = torch.rand(len(lengths), int(lengths.max()) + 3, generator=generator).argsort()
        given = {"mask": shuffled < lengths[:, None]}
        places, shape = given["mask"].nonzero(as_tuple=True), shuffled.shape
    else:
        batch = torch.repeat_interleave(lengths)[torch.randperm(len(x), generator=generator)]
        given = {"batch": batch, "num_bags": len(lengths)}
        places, shape = (batch.argsort(stable=True),), batch.shape
    return x.new_full((*shape, x.shape[1]), NAN).index_put(places, x), given, places
