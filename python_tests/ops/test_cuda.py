"""What only a real GPU can show: streams, graphs, devices, assertions and races."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import ordinal_ext as ox
from python_tests.ops.compare import FLOATS, assert_all_equal

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is visible"),
]


def draw(bags, seed=0, dtype=torch.float32, device="cuda"):
    """The rows and the ranks, for bags of 40 rows on average. Over 32 bags, the hinge sorts."""
    torch.manual_seed(seed)
    x, weight = torch.randn(40 * bags, 24), torch.randn(128, 24, 3)
    lengths = torch.randint(bags, (len(x),)).bincount(minlength=bags)
    ranks = torch.randint(5, (bags, len(weight)))
    return x.to(device, dtype), weight.to(device, dtype), lengths.to(device), ranks.to(device)


def step(x, weight, lengths, ranks):
    leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
    values = ox.bag_max_conv(*leaves, lengths=lengths)
    loss = ox.adjacent_rank_hinge(values, ranks, 5)
    return values.detach(), loss.detach(), *torch.autograd.grad(loss, leaves)


@pytest.mark.parametrize("bags", [8, 300])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_run_gives_the_same_bits(bags, dtype):
    inputs = draw(bags, dtype=dtype)
    first = step(*inputs)
    for _ in range(50):
        assert_all_equal(step(*inputs), first)


@pytest.mark.parametrize("bags", [8, 300])
def test_a_graph_replays_on_other_rows_and_other_lengths(bags):
    inputs, others = draw(bags), draw(bags, seed=1)
    expected = step(*others)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step(*inputs)
    for captured, other in zip(inputs, others, strict=True):
        captured.copy_(other)
    graph.replay()
    assert_all_equal(outputs, expected)


@pytest.mark.parametrize("bags", [8, 300])
@pytest.mark.parametrize("lengths_on", ["cuda", "cpu"])
def test_the_ops_queue_on_the_current_stream_and_do_not_wait(bags, lengths_on):
    x, weight, lengths, ranks = draw(bags)
    lengths, late = lengths.to(lengths_on), torch.zeros_like(x)
    stream, awake = torch.cuda.Stream(), torch.cuda.Event()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # Loading a kernel, or allocating afresh, may wait. Behind a sleep a step cannot reuse its
        # pinned buffers, so these leave as many as the last step will need.
        late.copy_(late.clone())
        for _ in range(3):
            torch.cuda._sleep(2**28)
            expected = [result.cpu() for result in step(x, weight, lengths, ranks)]
        torch.cuda._sleep(2**31)
        awake.record()
        actual = step(late.copy_(x), weight, lengths, ranks)
        assert not awake.query()
        if lengths_on == "cpu":
            lengths.zero_()  # the queued ops have their own copy
        assert_all_equal(actual, expected)


def test_host_threads_launch_one_kernel_with_different_shared_memory():
    x, weight, lengths, _ = draw(8)

    def pool(k):
        return ox.bag_topk_conv(x, weight, k=k, lengths=lengths)

    tops = [2, 16] * 1000
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(pool, tops))
    assert_all_equal(results, map(pool, tops))


def step_in_other_layouts(x, weight, lengths, ranks):
    """A mask, a batch, top k, `maxsim` and `vmap`, with layouts that follow the values of x."""
    x, weight = leaves = x.detach().requires_grad_(), weight.detach().requires_grad_()
    bags, batch = x.view(len(lengths), 40, 24), x[:, :8].argmax(1)
    pooled = [
        *ox.bag_max_conv(bags, weight, mask=bags[..., 0] > 0, return_indices=True),
        *ox.bag_topk_conv(x, weight, k=5, batch=batch, num_bags=9, return_indices=True),
        ox.maxsim(bags[:4], bags, query_mask=bags[:4, :, 1] > 0),
        ox.maxsim(bags[:4], bags.unflatten(0, (4, -1))),
        ox.maxsim(bags[:4], x.half(), document_lengths=lengths, candidates=batch[:20].view(4, 5)),
        torch.vmap(lambda w: ox.bag_max_conv(x, w, lengths=lengths))(weight.view(2, 64, 24, 3)),
    ]
    loss = sum(each.sum() for each in pooled if each.is_floating_point())
    return *(each.detach() for each in pooled), *torch.autograd.grad(loss, leaves)


@pytest.mark.parametrize("bags", [8, 300])
def test_the_other_layouts_replay_in_a_graph(bags):
    """A capture also fails if anything waits for the host."""
    inputs, others = draw(bags), draw(bags, seed=1)
    expected = step_in_other_layouts(*others)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step_in_other_layouts(*inputs)
        with pytest.raises(ValueError, match="batch needs num_bags"):
            ox.bag_max_conv(*inputs[:2], batch=inputs[0][:, :8].argmax(1))
    for captured, other in zip(inputs, others, strict=True):
        captured.copy_(other)
    graph.replay()
    assert_all_equal(outputs, expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_ops_run_on_the_device_of_their_input():
    results = step(*draw(300, device="cuda:1"))
    assert {result.device.index for result in results} == {1}
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close(results[0].cpu(), step(*draw(300))[0].cpu())


def test_tensors_on_two_devices_are_refused():
    x, weight, lengths, _ = draw(2)
    with pytest.raises(ValueError, match="weight is on cpu, but x is on cuda:0"):
        ox.bag_max_conv(x, weight.cpu(), lengths=lengths)
    with pytest.raises(ValueError, match="lengths is on cuda:0, but x is on cpu"):
        ox.bag_max_conv(x.cpu(), weight.cpu(), lengths=lengths)


def test_the_responses_are_never_stored():
    x = torch.randn(20, 10_000, 64, device="cuda")
    weight = torch.randn(2048, 64, device="cuda", requires_grad=True)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    ox.bag_max_conv(x, weight).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 32e6


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ox.adjacent_rank_hinge(T([0., 1.]), T([1, 3]), 3)", "ranks holds 3"),
        ("ox.bag_max_conv(T([[0.]]), T([[1.]]), offsets=T([0, 9]))", "offsets[1] is 9"),
        ("ox.bag_max_conv(T([[0.]]), T([[1.]]), batch=T([4]), num_bags=4)", "batch[0] is 4"),
        ("ox.maxsim(T([[[1.]]]), T([[[1.]]]), candidates=T([[4]]))", "candidates[0, 0] is 4"),
    ],
)
def test_a_bad_value_trips_an_assertion(call, message):
    # In a process of its own, because an assertion ends all use of the GPU.
    code = (
        "import torch, ordinal_ext as ox; T = lambda values: torch.tensor(values, device='cuda'); "
        f"{call}; torch.cuda.synchronize()"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "device-side assert" in ended.stderr
    assert message in ended.stdout
