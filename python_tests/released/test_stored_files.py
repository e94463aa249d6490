"""What users stored with the release opens, gives its results, and goes on training."""

import pickle
import shutil

import pytest
import torch
from sklearn.base import clone

from ordinal_ext.training import load
from python_tests.released import commands, estimators, modules
from python_tests.released.stored import FOLDER, assert_as_released, expected

# Another processor or kernel rounds differently, and each step of training adds to that.
APPLIED, TRAINED = 1e-4, 2e-3

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def unpickled(group, name):
    return pickle.loads((FOLDER / group / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", estimators.CHECKPOINTED)
def test_a_checkpoint_goes_on_to_the_released_result(name, tmp_path):
    fit, released = estimators.CHECKPOINTED[name], expected("checkpoints")[name]
    shutil.copy(FOLDER / "checkpoints" / f"{name}.safetensors", tmp_path / "checkpoint.safetensors")
    # The second run reads what the first wrote over the released file.
    for _ in range(2):
        model = fit.run(fit.model().set_params(checkpoint=tmp_path), tmp_path)
        done = slice(estimators.STOPPED_AFTER)
        assert_as_released(model.history_[done], released["history_"][done], tolerance=0)
        assert_as_released(fit.outputs(model, tmp_path), released, TRAINED)


@pytest.mark.parametrize("name", ["module-frame", "dual-arrays"])
def test_a_checkpoint_still_refuses_another_run(name, tmp_path):
    fit = estimators.CHECKPOINTED[name]
    shutil.copy(FOLDER / "checkpoints" / f"{name}.safetensors", tmp_path / "checkpoint.safetensors")
    model = fit.model().set_params(checkpoint=tmp_path)
    with pytest.raises(ValueError, match="other data"):
        model.fit(*fit.data(tmp_path, seed=5), validation_data=fit.data(tmp_path, seed=1))
    with pytest.raises(ValueError, match="other settings: lr"):
        fit.run(model.set_params(lr=0.5), tmp_path)


@pytest.mark.parametrize("name", estimators.PICKLED)
def test_a_pickled_estimator_predicts_is_stored_again_and_refits(name, tmp_path):
    fit, released = estimators.PICKLED[name], expected("estimators")[name]
    model = unpickled("estimators", name)
    model.save(tmp_path / "model")
    backbone = getattr(model, "backbone", None)
    options = {"backbone": backbone} if isinstance(backbone, torch.nn.Module) else {}
    for copy in (model, pickle.loads(pickle.dumps(model)), load(tmp_path / "model", **options)):
        assert_as_released(fit.outputs(copy, tmp_path), released, APPLIED)
    assert_as_released(fit.outputs(fit.run(model, tmp_path), tmp_path), released, TRAINED)


@pytest.mark.parametrize("name", estimators.UNFITTED)
def test_an_unfitted_pickle_trains_as_it_did(name, tmp_path):
    fit = estimators.UNFITTED[name]
    model = fit.run(clone(unpickled("estimators", name)), tmp_path)
    assert_as_released(fit.outputs(model, tmp_path), expected("estimators")[name], TRAINED)


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_the_command_line_predicts_with_its_model(name, tmp_path):
    found = commands.COMMANDS[name].predictions(
        FOLDER / "commands" / f"{name}.safetensors", tmp_path
    )
    assert_as_released(found, expected("commands")[name], APPLIED)


@pytest.mark.parametrize("name", commands.CHECKPOINTED)
def test_the_command_line_goes_on_from_its_checkpoint(name, tmp_path):
    command, model = commands.COMMANDS[name], tmp_path / "model.safetensors"
    stored = FOLDER / "commands" / f"{name}-checkpoint.safetensors"
    shutil.copy(stored, tmp_path / "checkpoint.safetensors")
    command.train(tmp_path, model, "--checkpoint", tmp_path)
    assert_as_released(command.predictions(model, tmp_path), expected("commands")[name], TRAINED)


@pytest.mark.parametrize("name", modules.MODULES)
def test_a_pickled_module_and_its_state_dict_train(name):
    build, inputs = modules.MODULES[name]
    released, fresh = expected("modules")[name], build()
    fresh.load_state_dict({key: torch.tensor(x) for key, x in released["state_dict"].items()})
    pickled = torch.load(FOLDER / "modules" / f"{name}.pt", weights_only=False)
    assert repr(pickled) == repr(fresh)
    for module in (pickled, fresh):
        assert_as_released(modules.descend(module, inputs()), released["outputs"], APPLIED)


def test_a_pickled_sampler_deals_the_same_batches():
    sampler = unpickled("modules", "RankSampler")
    assert_as_released(modules.batches(sampler), expected("modules")["RankSampler"], tolerance=0)


@pytest.mark.parametrize("name", modules.PROGRAMS)
def test_an_exported_program_trains_on_another_batch_size(name):
    released = expected("programs")
    if torch.__version__ < released["torch"].partition("+")[0]:
        pytest.skip("torch does not promise to load the programs of a later torch")
    module = torch.export.load(FOLDER / "programs" / f"{name}.pt2").module()
    inputs = modules.PROGRAMS[name][1](28)
    assert_as_released(modules.descend(module, inputs), released[name], APPLIED)
