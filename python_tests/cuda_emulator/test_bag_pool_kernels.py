"""The bag kernels at their seams: tiles, splits, copies, pipelines and kinds of GPU."""

import pytest
import torch

import ordinal_ext as ox
from python_tests.cuda_emulator.bags import (
    DTYPES,
    VARIANTS,
    check,
    gradient_of_x,
    integers,
    ops,
    skewed_winners,
)
from python_tests.cuda_emulator.device import GPUS, emulated

PLAIN_MAXIMUM = None, 0, 0, None, 1, False, False  # the arguments of `bag_pool` after the lengths
every_variant = pytest.mark.parametrize("variant", VARIANTS.values(), ids=VARIANTS)


@every_variant
@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("dtype", [*DTYPES, "tf32"], ids=str)
def test_every_pipeline_depth_on_bags_of_every_kind(run_on_gpu, gpu, dtype, variant):
    dtype, tf32 = (torch.float32, True) if dtype == "tf32" else (dtype, False)
    lengths = torch.tensor([0, 1, 2, 0, 0, 70, 3, 100, 1, 0])
    features = 2 * 64 // dtype.itemsize + 8  # with a window of 2, more steps than any pipeline
    x = integers(int(lengths.sum()), features, dtype=dtype)
    options = {"window": 2, "lengths": lengths, "padding": 1, "allow_tf32": tf32}
    check(run_on_gpu, x, **options, **variant, gpu=GPUS[gpu])


@every_variant
@pytest.mark.parametrize("features", [8, 13, 40])
def test_the_pipeline_runs_on_through_many_tiles(run_on_gpu, features, variant):
    # One, two and three steps a tile, and more tiles for a block than it looks up at once.
    lengths = torch.randint(0, 100, (200 if variant == VARIANTS["few-filters"] else 100,))
    x = integers(int(lengths.sum()), features, dtype=torch.bfloat16)
    check(run_on_gpu, x, window=2, lengths=lengths, **variant, multiprocessors=1)


@pytest.mark.parametrize("shuffled", [False, True], ids=["in-order", "shuffled"])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "view",
    [
        pytest.param(lambda x: x[:, :16], id="16-byte"),
        pytest.param(lambda x: x[:, 4:20], id="start-4"),
        pytest.param(lambda x: x[:, 2:18], id="start-2"),
        pytest.param(lambda x: x[:, 1:17], id="start-1"),
        pytest.param(lambda x: x[:, :13], id="odd-width"),
        pytest.param(lambda x: x.as_strided((40, 8), (9, 1)), id="odd-stride"),
        pytest.param(lambda x: x[:, ::2], id="every-other"),
        pytest.param(lambda x: x.T.contiguous().T, id="column-major"),
        pytest.param(lambda x: x[:1].expand(40, -1), id="one-row"),
        pytest.param(lambda x: x[:, :0], id="no-features"),
    ],
)
def test_every_width_of_copy(run_on_gpu, dtype, view, shuffled):
    x = view(integers(40, 24, dtype=dtype))
    offsets = torch.tensor([0, 1, 30, 40], dtype=torch.int32)
    order = torch.randperm(40) if shuffled else None
    check(run_on_gpu, x, 3, 3, offsets=offsets, order=order, padding=int(shuffled))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("features", [1, 3, 13, 37])
@pytest.mark.parametrize(("window", "padding"), [(1, 0), (5, 0), (4, 3)])
def test_narrow_rows_that_adjoin(run_on_gpu, dtype, features, window, padding):
    x = integers(1 + 50 * features, dtype=dtype)[1:].view(50, features)
    check(run_on_gpu, x, 3, window, lengths=torch.tensor([2, 29, 0, 19]), padding=padding)


@every_variant
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    "lengths",
    [
        pytest.param([64, 64, 128, 32, 32, 16, 48, 128], id="on-the-borders"),
        pytest.param([63, 2, 62, 2, 128, 129, 127], id="across-the-borders"),
        pytest.param([1] * 300, id="tiny"),
        pytest.param([3, 2500, 3], id="huge"),
        pytest.param([0] * 100 + [130] + [0] * 700 + [1, 0], id="mostly-empty"),
    ],
)
def test_splits_cut_bags_anywhere(run_on_gpu, dtype, lengths, variant):
    x = integers(sum(lengths), 5, dtype=dtype)
    check(run_on_gpu, x, lengths=torch.tensor(lengths), **variant)


@every_variant
def test_a_bag_cut_into_more_parts_than_a_warp_has_lanes(run_on_gpu, variant):
    x = torch.randint(-300, 300, (3000, 1)).float()
    check(run_on_gpu, x, lengths=torch.tensor([5, 2990, 5]), **variant, gpu=GPUS["sm_90"])


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("top", [2, 16, 64])
def test_heaps_in_shared_memory_and_in_the_workspace(run_on_gpu, gpu, dtype, top):
    lengths = torch.tensor([top - 1, 0, top, 300, top + 1, 1])
    x = 7 * integers(int(lengths.sum()), 2, dtype=dtype) + integers(1, 2, dtype=dtype)
    check(run_on_gpu, x, 33, lengths=lengths, top=top, gpu=GPUS[gpu])


@every_variant
@pytest.mark.parametrize(("dtype", "wide"), [(torch.float32, False), (torch.bfloat16, True)])
@pytest.mark.parametrize("groups", [2, 6])
def test_groups_of_padded_bags_in_an_order(run_on_gpu, dtype, wide, groups, variant):
    x, lengths = integers(6, 150, 8, dtype=dtype), torch.tensor([150, 3, 90, 0, 0, 0])
    order = torch.rand(6, 150).argsort()
    options = {"lengths": lengths, "order": order, "groups": groups, "wide": wide}
    check(run_on_gpu, x, window=2, **options, **variant)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("filters", [0, 32, 33, 64, 128, 129, 1100])
def test_tiles_of_filters(run_on_gpu, dtype, filters):
    x = integers(150, 3, dtype=dtype)
    check(run_on_gpu, x, filters, lengths=torch.tensor([50, 0, 100]), multiprocessors=1)


def test_blocks_take_the_filters_in_bands(run_on_gpu):
    x, lengths = integers(300, 2, dtype=torch.bfloat16), torch.tensor([140, 10, 0, 150])
    check(run_on_gpu, x, 16 * 128 + 130, lengths=lengths, groups=2, multiprocessors=20, l2_bytes=1)


@pytest.mark.parametrize("shuffled", [False, True], ids=["in-order", "shuffled"])
@pytest.mark.parametrize(("features", "padding"), [(32, 0), (40, 2), (72, 1), (8, 3)])
def test_addresses_are_worked_out_again_where_taps_part(run_on_gpu, features, padding, shuffled):
    x, order = integers(30, features, dtype=torch.bfloat16), torch.randperm(30)
    options = {"lengths": torch.tensor([2, 27, 1]), "order": order if shuffled else None}
    check(run_on_gpu, x, 65, 4, padding=padding, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("share", [0.3, 1])
@pytest.mark.parametrize("filters", [128, 129, 700, 4096, 4097])
def test_popular_rows_in_both_sorts(run_on_gpu, filters, share, dtype):
    indices = skewed_winners(3, 20, filters, share)
    indices[1, ::3] = -1
    x, weight = integers(3, 20, 3, dtype=dtype), integers(filters, 3, dtype=dtype)
    args = integers(3, filters, dtype=dtype), indices, x, weight
    actual = run_on_gpu(gradient_of_x, *args)
    torch.testing.assert_close(tuple(actual), gradient_of_x(*args), rtol=0, atol=0)


@pytest.mark.parametrize("filters", [50, 700, 4200])
def test_a_popular_rows_gradient_has_the_same_bits_in_any_batch_and_on_any_run(run_on_gpu, filters):
    indices, weight = skewed_winners(3, 9, filters, 0.5), torch.randn(filters, 2)
    upstream, x = torch.randn(3, filters).relu(), torch.ones(3, 9, 2)
    (together,) = run_on_gpu(gradient_of_x, upstream, indices, x, weight)
    (alone,) = run_on_gpu(gradient_of_x, upstream[2:], indices[2:], x[2:], weight, seed=1)
    assert torch.equal(alone, together[2:])


@pytest.mark.parametrize("bags", [2047, 2048, 2049, 4500])
def test_the_table_of_many_bags(run_on_gpu, bags):
    lengths = torch.randint(0, 4, (bags,)) * (torch.rand(bags) < 0.2)
    check(run_on_gpu, integers(int(lengths.sum()), 2), 2, 2, lengths=lengths, bags_on_host=False)


def test_padding_and_holes_leave_most_blocks_without_windows(run_on_gpu):
    padded = integers(4, 400, 3)
    lengths = torch.tensor([2, 0, 131, 5])
    padded[torch.arange(400) >= lengths[:, None]] = torch.nan
    check(run_on_gpu, padded, 4, 2, lengths=lengths)
    rows = torch.cat([torch.full((3, 3), torch.nan), padded.flatten(0, 1)])
    check(run_on_gpu, rows, 4, 2, offsets=3 + 400 * torch.arange(5), lengths=lengths)


def test_padding_wider_than_the_rows(run_on_gpu):
    check(run_on_gpu, integers(3, 2), 4, 3, lengths=torch.tensor([1, 0, 2]), padding=150)


def test_gradients_wider_than_a_span(run_on_gpu):
    check(run_on_gpu, integers(90, 130), 35, 2, lengths=torch.tensor([2] * 45), multiprocessors=16)


@pytest.mark.parametrize(("filters", "k"), [(1, 1), (65, 1), (1, 3)])
@pytest.mark.parametrize("row", [0, 63, 64, 500, 1023])
@pytest.mark.parametrize(("rest", "special"), [(0, torch.nan), (0, 1), (-torch.inf, -torch.inf)])
def test_the_first_of_equal_winners_survives_the_joining(
    run_on_gpu, row, rest, special, filters, k
):
    x = torch.full((1, 1024, 1), float(rest))
    x[0, row::97] = special
    _, indices = run_on_gpu(
        lambda *args: ox.bag_topk_conv(*args, k=k, return_indices=True), x, torch.ones(filters, 1)
    )
    expected = [*([] if rest == special else range(row, 1024, 97)), 0, 1, 2][:k]
    assert indices[0].tolist() == [expected] * filters


def test_rows_lie_further_apart_than_32_bits_reach():
    # Only the pages that are written take up memory.
    x = torch.empty(2**32 + 64, dtype=torch.float16).as_strided((3, 8), (2**31 + 8, 1))
    x.copy_(integers(3, 8))

    def run(function, *args):
        with emulated():
            return function(*args)

    check(run, x, 40, 2, lengths=torch.tensor([3]), padding=1)
    check(run, x[:, None], 40)


def test_rows_are_counted_past_32_bits():
    x, weight, one = torch.ones(1, 1).expand(2**33 + 1, 1), torch.ones(1, 1), torch.ones(1, 1)
    last, whole = torch.tensor([2**33, 2**33 + 1]), torch.tensor([[0, 2**33 + 1], [2**33 + 1, 0]])
    with emulated():
        values, *_ = ops.bag_pool(x, weight, None, last, last.diff(), *PLAIN_MAXIMUM)
        gradients = ops.bag_pool_backward(
            one, None, last[None, :1], x, weight, whole, None, 0, 0, 1, False, True, False
        )
    assert values.item() == gradients[1].item() == 1


def test_half_precision_takes_the_tensor_cores_where_there_are_some():
    # Added one by one in float32 the ones are lost, while a tensor core takes 16 products at once.
    x = torch.tensor([[[2.0**24, 1, 1, -(2.0**24)]]], dtype=torch.bfloat16)
    for gpu, expected in (("sm_75", 0), ("sm_90", 2)):
        with emulated(GPUS[gpu]):
            assert ox.bag_max_conv(x, torch.ones_like(x[0])).item() == expected


@pytest.mark.parametrize(
    ("shape", "bags"),
    [
        ((4, 1), {"offsets": [1, 4]}),
        ((4, 1), {"offsets": [-1, 4]}),
        ((4, 1), {"offsets": [0, 5]}),
        ((4, 1), {"offsets": [0]}),
        ((4, 1), {"offsets": [0, 3, 2, 4]}),
        ((4, 1), {"offsets": [0, -(2**63), 2**63 - 1, 4]}),
        ((4, 1), {"lengths": [1, 2]}),
        ((4, 1), {"lengths": [-1, 4, 1]}),
        ((4, 1), {"lengths": [2**62] * 4 + [4]}),
        ((4, 1), {"lengths": [0] * 3000 + [5]}),
        ((4, 1), {"offsets": [0, 2, 4], "lengths": [3, 1]}),
        ((2, 3, 1), {"lengths": [1, 4]}),
    ],
)
def test_bad_bags_on_the_device_trip_an_assertion_in_the_words_of_the_host(shape, bags):
    given = [torch.tensor(bags[name]) if name in bags else None for name in ("offsets", "lengths")]
    args = torch.ones(shape), torch.ones(1, 1), None, *given, *PLAIN_MAXIMUM
    with emulated(), pytest.raises(ValueError, match=r"offsets|lengths") as on_host:
        ops.bag_pool(*args)
    with emulated(bags_on_host=False), pytest.raises(RuntimeError, match="assert") as on_device:
        ops.bag_pool(*args)
    assert str(on_host.value) in str(on_device.value)


def test_a_graph_capture_refuses_bags_on_the_host():
    args = torch.ones(2, 1), torch.ones(1, 1)
    with emulated(capturing=True), pytest.raises(ValueError, match=r"lengths is on cpu.* graph"):
        ox.bag_max_conv(*args, lengths=torch.tensor([2]))
    with emulated(capturing=True, bags_on_host=False):
        assert ox.bag_max_conv(*args, lengths=torch.tensor([2])).item() == 1
