"""Writes the stored files of a release, with that release. Later code never writes them again.

PYTHONPATH=/a/built/checkout/of/the/release:. python python_tests/released/make.py 0.2.0
"""

import contextlib
import json
import pickle
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.export import Dim

from python_tests.released import commands, estimators, modules
from python_tests.released.stored import FOLDER, plain

RELEASE = sys.argv[1]
HOME = FOLDER / RELEASE
_CHECKPOINT_MODULE = "_checkpoint" if RELEASE == "0.1.0" else "engine.checkpoint"


class Stopped(Exception):
    pass


@contextlib.contextmanager
def stopped_midway():
    checkpoint = pkgutil.resolve_name(f"ordinal_ext.training.{_CHECKPOINT_MODULE}:Checkpoint")
    save = checkpoint.save

    def save_then_stop(self, network, optimizer, progress):
        save(self, network, optimizer, progress)
        if len(progress.history) == estimators.STOPPED_AFTER:
            raise Stopped

    with mock.patch.object(checkpoint, "save", save_then_stop), contextlib.suppress(Stopped):
        yield


def scratch():
    return Path(tempfile.mkdtemp(dir=HOME / "scratch"))


def checkpoints(home):
    for name, fit in estimators.CHECKPOINTED[RELEASE].items():
        folder = scratch()
        with stopped_midway():
            fit.run(fit.model().set_params(checkpoint=folder), folder)
        shutil.copy(folder / "checkpoint.safetensors", home / f"{name}.safetensors")
        model = fit.run(fit.model().set_params(checkpoint=folder), folder)
        yield name, fit.outputs(model, folder)


def pickled_estimators(home):
    for name, fit in estimators.PICKLED[RELEASE].items():
        model = fit.run(fit.model(), scratch())
        (home / f"{name}.pickle").write_bytes(pickle.dumps(model))
        yield name, fit.outputs(model, scratch())
    for name, fit in estimators.UNFITTED[RELEASE].items():
        (home / f"{name}.pickle").write_bytes(pickle.dumps(fit.model()))
        yield name, fit.outputs(fit.run(fit.model(), scratch()), scratch())


def saved_models(home):
    for name, fit in estimators.SAVED.get(RELEASE, {}).items():
        model = fit.calibrate(fit.run(fit.model(), scratch()), scratch())
        model.save(home / f"{name}.safetensors")
        yield name, fit.calibrated_outputs(model, scratch())


def pickled_networks(home):
    for name, fit in estimators.NETWORKS.get(RELEASE, {}).items():
        network = fit.run(fit.model(), scratch()).network_
        torch.save(network, home / f"{name}.pt")
        yield name, fit.network_outputs(network, scratch())


def command_line(home):
    for name, command in commands.COMMANDS[RELEASE].items():
        folder, model = scratch(), home / f"{name}.safetensors"
        if name in commands.CHECKPOINTED[RELEASE]:
            with stopped_midway():
                command.train(folder, model, "--checkpoint", folder)
            shutil.copy(folder / "checkpoint.safetensors", home / f"{name}-checkpoint.safetensors")
        command.train(scratch(), model)
        yield name, command.predictions(model, scratch())


def pickled_modules(home):
    for name, (build, inputs) in modules.MODULES[RELEASE].items():
        module = build()
        torch.save(module, home / f"{name}.pt")
        state = plain(module.state_dict())
        yield name, {"state_dict": state, "outputs": modules.descend(module, inputs())}
    (home / "RankSampler.pickle").write_bytes(pickle.dumps(modules.sampler()))
    yield "RankSampler", modules.batches(modules.sampler())


def programs(home):
    for name, (build, inputs) in modules.PROGRAMS[RELEASE].items():
        module = build()
        program = torch.export.export(module, inputs(), dynamic_shapes=[{0: Dim.DYNAMIC}] * 2)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # It holds this machine's paths.
        torch.export.save(program, home / f"{name}.pt2")
        yield name, modules.descend(module, inputs(28))
    yield "torch", torch.__version__


GROUPS = {
    "checkpoints": checkpoints,
    "estimators": pickled_estimators,
    "models": saved_models,
    "networks": pickled_networks,
    "commands": command_line,
    "modules": pickled_modules,
    "programs": programs,
}

if __name__ == "__main__":
    (HOME / "scratch").mkdir(parents=True)
    for group, write in GROUPS.items():
        if (HOME / group).exists():
            continue
        np.random.seed(0)
        torch.manual_seed(0)
        (HOME / group).mkdir()
        results = write(HOME / group)
        lines = ",\n".join(f'"{name}": {json.dumps(plain(result))}' for name, result in results)
        (HOME / group / "expected.json").write_text(f"{{\n{lines}\n}}\n")
    shutil.rmtree(HOME / "scratch")
