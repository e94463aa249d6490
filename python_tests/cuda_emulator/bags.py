"""Holds the CUDA bag kernels against the CPU's.

The inputs are small integers: sums are exact even in TF32, ties abound, and every bit must agree.
"""

import functools

import torch

import ordinal_ext  # noqa: F401 (defines the ops)

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
# The arguments of `check` that choose each variant of the forward kernel.
VARIANTS = {"few-filters": {"filters": 6}, "many-filters": {"filters": 65}, "top": {"top": 3}}
ops = torch.ops.ordinal_ext


def integers(*shape, dtype=torch.float32):
    return torch.randint(-3, 4, shape).to(dtype)


def skewed_winners(bags, rows, filters, share):
    """Indices in which this share of the filters picks one row of each bag, and the rest any."""
    indices = torch.randint(rows, (bags, filters))
    return torch.where(torch.rand(bags, filters) < share, torch.randint(rows, (bags, 1)), indices)


def gradient_of_x(upstream, indices, x, weight):
    """For padded bags with these winners."""
    bags, rows, _ = x.shape
    starts = torch.arange(bags + 1, device=x.device) * rows
    table = torch.stack([starts, torch.full_like(starts, rows)])
    return ops.bag_pool_backward(
        upstream, None, indices, x, weight, table, None, 0, 0, 1, True, False, False
    )[:1]


def forward_and_backward(options, x, weight, bias, upstream, offsets, lengths, order):
    padding, top, groups, wide, allow_tf32 = options
    relu = 1
    values, indices, table = ops.bag_pool(
        x, weight, bias, offsets, lengths, order, padding, relu, top, groups, wide, allow_tf32
    )
    gradients = ops.bag_pool_backward(
        upstream, values, indices, x, weight, table, order, padding, relu, groups, True, True, True
    )
    return values, indices, table, *gradients


def check(
    run,
    x,
    filters=4,
    window=1,
    *,
    offsets=None,
    lengths=None,
    order=None,
    padding=0,
    top=None,
    groups=1,
    wide=False,
    allow_tf32=False,
    **settings,
):
    bags = len(x) if x.dim() == 3 else len(offsets) - 1 if lengths is None else len(lengths)
    weight = integers(groups * filters, x.shape[-1], window, dtype=x.dtype)
    bias = integers(groups * filters, dtype=x.dtype)
    upstream = integers(bags, filters, *([top] if top else []), dtype=x.dtype)
    args = x, weight, bias, upstream.float() if wide else upstream, offsets, lengths, order
    function = functools.partial(forward_and_backward, (padding, top, groups, wide, allow_tf32))
    actual = run(function, *args, **settings)
    torch.testing.assert_close(tuple(actual), function(*args), rtol=0, atol=0, equal_nan=True)
