"""What users stored with a release opens, gives its results, and goes on training."""

import pickle
import shutil

import pytest
import torch
from sklearn.base import clone

from ordinal_ext.training import load
from python_tests.released import commands, estimators, modules
from python_tests.released.stored import FOLDER, assert_as_released, each_of, expected

# Another processor or kernel rounds differently, and each step of training adds to that.
APPLIED, TRAINED = 1e-4, 2e-3

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def unpickled(release, group, name):
    return pickle.loads((FOLDER / release / group / f"{name}.pickle").read_bytes())


def loaded(path, like):
    return load(path, backbone=None if isinstance(like.backbone, str) else like.backbone)


@each_of(estimators.CHECKPOINTED)
def test_a_checkpoint_goes_on_to_the_released_result(release, name, tmp_path):
    fit, released = estimators.CHECKPOINTED[release][name], expected(release, "checkpoints")[name]
    shutil.copy(
        FOLDER / release / "checkpoints" / f"{name}.safetensors",
        tmp_path / "checkpoint.safetensors",
    )
    # The second run reads what the first wrote over the released file.
    for _ in range(2):
        model = fit.run(fit.model().set_params(checkpoint=tmp_path), tmp_path)
        done = slice(estimators.STOPPED_AFTER)
        assert_as_released(model.history_[done], released["history_"][done], tolerance=0)
        assert_as_released(fit.outputs(model, tmp_path), released, TRAINED)


@each_of({"0.1.0": ["module-frame", "dual-arrays"], "0.2.0": ["module-table", "top-pooling"]})
def test_a_checkpoint_still_refuses_another_run(release, name, tmp_path):
    fit = estimators.CHECKPOINTED[release][name]
    shutil.copy(
        FOLDER / release / "checkpoints" / f"{name}.safetensors",
        tmp_path / "checkpoint.safetensors",
    )
    model = fit.model().set_params(checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other data"):
        model.fit(*fit.data(tmp_path, seed=5), validation_data=fit.data(tmp_path, seed=1))
    with pytest.raises(ValueError, match="other settings: lr"):
        fit.run(model.set_params(lr=0.5), tmp_path)


@each_of(estimators.PICKLED)
def test_a_pickled_estimator_predicts_is_stored_again_and_refits(release, name, tmp_path):
    fit, released = estimators.PICKLED[release][name], expected(release, "estimators")[name]
    model = unpickled(release, "estimators", name)
    model.save(tmp_path / "model")
    for copy in (model, pickle.loads(pickle.dumps(model)), loaded(tmp_path / "model", model)):
        assert_as_released(fit.outputs(copy, tmp_path), released, APPLIED)
    assert_as_released(fit.outputs(fit.run(model, tmp_path), tmp_path), released, TRAINED)


@each_of(estimators.SAVED)
def test_a_calibrated_model_predicts_and_is_stored_again(release, name, tmp_path):
    fit, released = estimators.SAVED[release][name], expected(release, "models")[name]
    model = loaded(FOLDER / release / "models" / f"{name}.safetensors", fit.model())
    model.save(tmp_path / "model")
    for copy in (model, pickle.loads(pickle.dumps(model)), loaded(tmp_path / "model", model)):
        assert_as_released(fit.calibrated_outputs(copy, tmp_path), released, APPLIED)


@each_of(estimators.NETWORKS)
def test_a_pickled_network_gives_its_logits(release, name, tmp_path):
    network = torch.load(FOLDER / release / "networks" / f"{name}.pt", weights_only=False)
    found = estimators.NETWORKS[release][name].network_outputs(network, tmp_path)
    assert_as_released(found, expected(release, "networks")[name], APPLIED)


def test_a_model_that_kept_its_bags_hashes_still_knows_them_but_no_longer_holds_them(tmp_path):
    fit = estimators.SAVED["0.2.0"]["top-pooling"]
    load(FOLDER / "0.2.0" / "models" / "top-pooling.safetensors").save(tmp_path / "model")
    assert b"fingerprints" not in (tmp_path / "model").read_bytes()
    with pytest.raises(ValueError, match="used in training"):
        load(tmp_path / "model").calibrate(*fit.data(tmp_path, seed=0), fpr=0.3)


@each_of(estimators.UNFITTED)
def test_an_unfitted_pickle_trains_as_it_did(release, name, tmp_path):
    fit = estimators.UNFITTED[release][name]
    model = fit.run(clone(unpickled(release, "estimators", name)), tmp_path)
    assert_as_released(fit.outputs(model, tmp_path), expected(release, "estimators")[name], TRAINED)


@each_of(commands.COMMANDS)
def test_the_command_line_predicts_with_its_model(release, name, tmp_path):
    found = commands.COMMANDS[release][name].predictions(
        FOLDER / release / "commands" / f"{name}.safetensors", tmp_path
    )
    assert_as_released(found, expected(release, "commands")[name], APPLIED)


@each_of(commands.CHECKPOINTED)
def test_the_command_line_goes_on_from_its_checkpoint(release, name, tmp_path):
    command, model = commands.COMMANDS[release][name], tmp_path / "model.safetensors"
    stored = FOLDER / release / "commands" / f"{name}-checkpoint.safetensors"
    shutil.copy(stored, tmp_path / "checkpoint.safetensors")
    command.train(tmp_path, model, "--checkpoint", tmp_path)
    assert_as_released(
        command.predictions(model, tmp_path), expected(release, "commands")[name], TRAINED
    )


@each_of(modules.MODULES)
def test_a_pickled_module_and_its_state_dict_train(release, name):
    build, inputs = modules.MODULES[release][name]
    released, fresh = expected(release, "modules")[name], build()
    fresh.load_state_dict({key: torch.tensor(x) for key, x in released["state_dict"].items()})
    pickled = torch.load(FOLDER / release / "modules" / f"{name}.pt", weights_only=False)
    assert repr(pickled) == repr(fresh)
    for module in (pickled, fresh):
        assert_as_released(modules.descend(module, inputs()), released["outputs"], APPLIED)


@pytest.mark.parametrize("release", modules.MODULES)
def test_a_pickled_sampler_deals_the_same_batches(release):
    sampler = unpickled(release, "modules", "RankSampler")
    assert_as_released(
        modules.batches(sampler), expected(release, "modules")["RankSampler"], tolerance=0
    )


@each_of(modules.PROGRAMS)
def test_an_exported_program_trains_on_another_batch_size(release, name):
    released = expected(release, "programs")
    if torch.__version__ < released["torch"].partition("+")[0]:
        pytest.skip("torch does not promise to load the programs of a later torch")
    module = torch.export.load(FOLDER / release / "programs" / f"{name}.pt2").module()
    inputs = modules.PROGRAMS[release][name][1](28)
    assert_as_released(modules.descend(module, inputs), released[name], APPLIED)
