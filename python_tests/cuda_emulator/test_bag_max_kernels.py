"""The bag kernels at their seams: tiles, strands, copies, pipelines and kinds of GPU."""

import pytest
import torch

import ordinal_ext as ox
from python_tests.cuda_emulator.bags import DTYPES, VARIANTS, check, integers, ops
from python_tests.cuda_emulator.device import GPUS, emulated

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
def test_strands_cut_bags_anywhere(run_on_gpu, dtype, lengths, variant):
    x = integers(sum(lengths), 5, dtype=dtype)
    check(run_on_gpu, x, lengths=torch.tensor(lengths), **variant)


@every_variant
def test_a_bag_cut_into_more_pieces_than_a_warp_has_lanes(run_on_gpu, variant):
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


@pytest.mark.parametrize("bags", [2047, 2048, 2049, 4500])
def test_the_table_of_many_bags(run_on_gpu, bags):
    lengths = torch.randint(0, 4, (bags,)) * (torch.rand(bags) < 0.2)
    check(run_on_gpu, integers(int(lengths.sum()), 2), 2, 2, lengths=lengths, bags_on_host=False)


def test_padding_and_holes_leave_most_shares_without_windows(run_on_gpu):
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
    last, whole = torch.tensor([2**33, 2**33 + 1]), torch.tensor([2**33 + 1])
    with emulated():
        values, _ = ops.bag_max(x, weight, None, last, last.diff(), 0, 0)
        gradients = ops.bag_max_backward(
            one, None, last[None, :1], x, weight, None, whole, 0, 0, False, True, False
        )
    assert values.item() == gradients[1].item() == 1


def test_half_precision_takes_the_tensor_cores_where_there_are_some():
    # Added one by one in float32 the ones are lost, while a tensor core takes 16 products at once.
    x = torch.tensor([[[2.0**24, 1, 1, -(2.0**24)]]], dtype=torch.bfloat16)
    for gpu, expected in (("sm_75", 0), ("sm_90", 2)):
        with emulated(GPUS[gpu]):
            assert ox.bag_max_conv(x, torch.ones_like(x[0])).item() == expected


@pytest.mark.parametrize("on_host", [True, False])
def test_a_stored_programs_backward_makes_its_own_table(on_host):
    x, weight, lengths = integers(9, 3), integers(2, 3), torch.tensor([4, 0, 5])
    _, indices = ops.bag_max(x, weight, None, None, lengths, 0, 0)
    args = integers(3, 2), None, indices, x, weight, None, lengths, 0, 0, True, True, True
    with emulated(bags_on_host=on_host):
        actual = ops.bag_max_backward(*args)
    torch.testing.assert_close(actual, ops.bag_max_backward(*args), rtol=0, atol=0)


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
    args = torch.ones(shape), torch.ones(1, 1), None, *given, 0, 0
    with emulated(), pytest.raises(ValueError, match=r"offsets|lengths") as on_host:
        ops.bag_max(*args)
    with emulated(bags_on_host=False), pytest.raises(RuntimeError, match="assert") as on_device:
        ops.bag_max(*args)
    assert str(on_host.value) in str(on_device.value)


def test_a_graph_capture_refuses_bags_on_the_host():
    args = torch.ones(2, 1), torch.ones(1, 1)
    with emulated(capturing=True), pytest.raises(ValueError, match=r"lengths is on cpu.* graph"):
        ox.bag_max_conv(*args, lengths=torch.tensor([2]))
    with emulated(capturing=True, bags_on_host=False):
        assert ox.bag_max_conv(*args, lengths=torch.tensor([2])).item() == 1
