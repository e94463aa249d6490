import numpy as np
import pytest
import torch
import torch.distributed as dist

from ordinal_ext.training import ConvMPT
from ordinal_ext.training.convmpt.network import BagNetwork
from ordinal_ext.training.convmpt.pooling import ChunkedPooling
from python_tests.training.processes import in_processes
from python_tests.training.samples import job, planted_bags, same_weights


def fit(name, **settings):
    model, data = job(name, **settings)
    return model.fit(*data)


def noiseless_backbone():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh())


def fit_noiseless_jobs():
    """Without dropout or batch statistics, any number of processes take the same steps."""
    return [
        fit("grades", backbone=noiseless_backbone(), epochs=3, batch_size=7, per_rank=1),
        fit("grades", backbone=noiseless_backbone(), epochs=3, paired=True, reduction="sum"),
        fit("dual", max_iter=4, tol=1e-9),
        fit("minibatch", max_iter=2, top_k=2),
    ]


@pytest.mark.parametrize("size", [2, 3])
def test_unequal_shards_train_the_model_of_one_process(size, tmp_path):
    outcomes = in_processes(size, tmp_path / "group", fit_noiseless_jobs)
    for alone, first, *others in zip(fit_noiseless_jobs(), *outcomes, strict=True):
        assert all(same_weights(first, other) for other in others)
        assert first.history_ == [pytest.approx(record, rel=1e-3) for record in alone.history_]
        ours, theirs = first.network_.state_dict(), alone.network_.state_dict()
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)


def fit_unseeded_jobs():
    np.random.seed(dist.get_rank())
    models = [fit("grades", random_state=None, freeze_backbone=on) for on in (False, True)]
    return [*models, ConvMPT(max_iter=5).fit(*planted_bags(count=2)[:2])]


def test_every_process_ends_with_one_model_even_with_no_seed_or_no_bag(tmp_path):
    for first, *others in zip(*in_processes(3, tmp_path / "group", fit_unseeded_jobs), strict=True):
        assert all(same_weights(first, other) for other in others)


def count_pooled_bags():
    pooled, forward = [], BagNetwork.forward
    BagNetwork.forward = lambda s, x, n: pooled.append(len(n)) or forward(s, x, n)
    ConvMPT(max_iter=2).fit(*planted_bags(count=91)[:2])
    return max(pooled)


def test_each_process_pools_only_its_own_bags(tmp_path):
    assert in_processes(2, tmp_path / "group", count_pooled_bags) == [46, 45]


def fit_own_shard():
    model, (X, y, _) = job("grades")
    return model.fit(X[dist.get_rank() :: 2], y[dist.get_rank() :: 2])


def fit_twice(folder):
    fit("dual", checkpoint=folder, max_iter=2)
    return fit("dual", checkpoint=folder, max_iter=3)


def test_all_processes_refuse_different_data_and_a_foreign_checkpoint(tmp_path):
    for error in in_processes(2, tmp_path / "shards", fit_own_shard):
        assert "same, whole data" in str(error)
    for error in in_processes(2, tmp_path / "twice", fit_twice, tmp_path):
        assert "other settings: max_iter" in str(error)


def fail_in_the_second_process():
    def fail(*arguments):
        raise MemoryError("the second process failed")

    if dist.get_rank() == 1:
        ChunkedPooling._descend = fail
    return fit("dual")


def test_a_process_that_fails_ends_the_others(tmp_path):
    first, second = in_processes(2, tmp_path / "group", fail_in_the_second_process)
    assert isinstance(first, RuntimeError)
    assert str(second) == "the second process failed"


def fit_without_a_back_end_for_the_cpu(store):
    """As a bare `init_process_group()` leaves a machine with a GPU."""
    rank, size = dist.get_rank(), dist.get_world_size()
    dist.destroy_process_group()
    dist.init_process_group("cuda:gloo", store.as_uri(), rank=rank, world_size=size)
    return [fit("grades", epochs=2, device="cpu"), fit("dual", max_iter=2, device="cpu")]


def test_a_default_group_that_serves_only_gpus_still_trains_on_the_cpu(tmp_path):
    outcomes = in_processes(
        2, tmp_path / "group", fit_without_a_back_end_for_the_cpu, tmp_path / "store"
    )
    assert all(same_weights(*models) for models in zip(*outcomes, strict=True))
