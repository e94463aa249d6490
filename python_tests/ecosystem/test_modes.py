"""The modes and transforms that PyTorch can run a model under."""

import copy
import functools
import io

import pytest
import torch
from torch.func import functional_call, grad, jacrev, vmap
from torch.utils.checkpoint import checkpoint

import ordinal_ext as ox
from python_tests.ecosystem.subjects import (
    BAGS,
    LOSSES,
    assert_same_bits,
    batch,
    build,
    every_subject,
    gradients,
    objective,
    step,
)


@pytest.fixture
def model(name, device):
    return build(name, device)


@pytest.fixture
def inputs(name, device):
    return batch(name, device)


@every_subject
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_with_a_grad_scaler(name, model, inputs, device, dtype):
    expected = step(model, *inputs)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    scaler = torch.amp.GradScaler(device.type, init_scale=4)
    with torch.autocast(device.type, dtype):
        output = model(*inputs)
    assert output.dtype == (dtype if name in BAGS and name != "maxsim" else torch.float32)
    scaler.scale(objective(output)).backward()
    scaler.step(optimizer)
    scaler.update()

    assert scaler.get_scale() == 4
    actual, wanted = model.linear.weight.grad, expected["linear.weight"]
    assert actual.dtype == torch.float32
    assert (actual - wanted).norm() < 0.2 * wanted.norm()


@every_subject
def test_a_grad_scaler_skips_a_step_that_overflows(model, inputs, device):
    before = copy.deepcopy(model.state_dict())
    scaler = torch.amp.GradScaler(device.type, init_scale=2.0**40)
    with torch.autocast(device.type, torch.float16):
        output = model(*inputs)
    scaler.scale(objective(output)).backward()
    scaler.step(torch.optim.SGD(model.parameters(), lr=1))
    scaler.update()
    assert scaler.get_scale() == 2.0**39
    assert_same_bits(model.state_dict(), before)


@every_subject
def test_inference_mode(name, model, inputs, device):
    with torch.inference_mode():
        output = model(*batch(name, device))
    assert_same_bits(output, model(*inputs))


@every_subject
def test_meta_tensors(name):
    actual, expected = (step(build(name, where), *batch(name, where)) for where in ("meta", "cpu"))
    assert all(value.is_meta for value in actual.values())
    for key, value in expected.items():
        assert (actual[key].shape, actual[key].dtype) == (value.shape, value.dtype)


@every_subject
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(model, inputs, reentrant):
    x, integers = inputs
    expected = step(model, x, integers)["linear.weight"]
    objective(checkpoint(model, x.requires_grad_(), integers, use_reentrant=reentrant)).backward()
    assert_same_bits(model.linear.weight.grad, expected)


@every_subject
def test_deterministic_mode(model, inputs, monkeypatch):
    """This mode also fills new tensors with NaN, so it shows any output that is left unwritten."""
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    expected = step(model, *inputs)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same_bits(step(model, *inputs), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def functional_objective(model, parameters, *inputs):
    return objective(functional_call(model, parameters, inputs))


@every_subject
def test_func_grad_and_jacrev(model, inputs):
    expected = gradients(objective(model(*inputs)), model)
    for transform in (grad, jacrev):
        derivative = transform(functools.partial(functional_objective, model))
        torch.testing.assert_close(derivative(dict(model.named_parameters()), *inputs), expected)


@every_subject
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_per_sample_gradients(name, model, device):
    samples = [batch(name, device, seed=seed) for seed in range(3)]
    x, integers = (torch.stack(tensors, dim=1) for tensors in zip(*samples, strict=True))
    derivative = vmap(grad(functools.partial(functional_objective, model)), in_dims=(None, 1, 1))
    actual = derivative(dict(model.named_parameters()), x, integers)
    for i, sample in enumerate(samples):
        expected = gradients(objective(model(*sample)), model)
        torch.testing.assert_close({key: value[i] for key, value in actual.items()}, expected)


@every_subject
def test_backward_through_a_vmapped_ensemble(model, inputs):
    stacked = {key: torch.stack([p, 2 * p]) for key, p in model.named_parameters()}
    forward = functools.partial(functional_objective, model)
    together = vmap(forward, in_dims=(0, None, None))(stacked, *inputs).sum()
    in_turn = sum(forward({key: p[i] for key, p in stacked.items()}, *inputs) for i in range(2))
    torch.testing.assert_close(
        *(torch.autograd.grad(y, stacked["linear.weight"]) for y in (together, in_turn))
    )


@pytest.mark.parametrize("mode", ["compile", "fullgraph", "export", "meta", "vmap", "vmap over x"])
def test_a_batch_needs_num_bags_where_its_values_are_hidden(mode):
    class Pool(torch.nn.Module):
        def forward(self, x, batch):
            return ox.bag_max_conv(x, x, batch=batch)

    inputs = x, batch = torch.ones(3, 2), torch.tensor([0, 1, 0])
    call = {
        "compile": lambda: torch.compile(Pool(), backend="eager")(*inputs),
        "fullgraph": lambda: torch.compile(Pool(), backend="eager", fullgraph=True)(*inputs),
        "export": lambda: torch.export.export(Pool(), inputs),
        "meta": lambda: Pool()(x.to("meta"), batch.to("meta")),
        "vmap": lambda: vmap(Pool())(x[None], batch[None]),
        "vmap over x": lambda: vmap(Pool(), (0, None))(x[None], batch),
    }[mode]
    torch.compiler.reset()
    with pytest.raises((ValueError, RuntimeError), match="batch needs num_bags"):
        call()


def test_vmap_over_no_samples():
    x, weight, ranks = torch.zeros(0, 2, 3, 4), torch.zeros(5, 4), torch.arange(3)
    assert vmap(lambda bags: ox.bag_max_conv(bags, weight))(x).shape == (0, 2, 5)
    top = vmap(lambda bags: ox.bag_topk_conv(bags, weight, k=7, mask=bags[..., 0] > 0))
    assert top(x).shape == (0, 2, 5, 7)
    assert vmap(lambda s: ox.adjacent_rank_hinge(s, ranks, 3))(x[:, 0, :, 0]).shape == (0,)


@every_subject
def test_copies_and_pickles(model, inputs):
    file = io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for twin in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert_same_bits(step(twin, *inputs), step(model, *inputs))


def penalty(model, x, integers):
    (slope,) = torch.autograd.grad(model(x, integers).sum(), x, create_graph=True)
    return slope.square().sum()


@pytest.mark.parametrize("name", LOSSES)
def test_a_gradient_penalty_through_a_loss_is_right(model, inputs):
    x, ranks = inputs[0].double().requires_grad_(), inputs[1]
    weight = model.double().linear.weight

    def penalty_at(weight):
        return penalty(
            lambda *both: functional_call(model, {"linear.weight": weight}, both), x, ranks
        )

    assert gradients(penalty(model, x, ranks), model)["linear.weight"].any()
    assert torch.autograd.gradcheck(penalty_at, weight, fast_mode=True)


@pytest.mark.parametrize("name", BAGS)
def test_a_gradient_penalty_through_bags_raises(model, inputs):
    x, lengths = inputs
    with pytest.raises(RuntimeError, match="no second derivative"):
        penalty(model, x.requires_grad_(), lengths).backward()
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad(lambda x: grad(lambda x: model(x, lengths).sum())(x).square().sum())(x)


@pytest.mark.parametrize("name", ["adjacent_rank_hinge", "BagMaxConv-packed"])
def test_forward_mode_through_a_fused_op_raises(model, inputs):
    x, integers = inputs
    with pytest.raises(NotImplementedError, match="jvp"):
        torch.func.jvp(lambda x: model(x, integers), (x,), (x,))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        model(torch.autograd.forward_ad.make_dual(x, x), integers)
