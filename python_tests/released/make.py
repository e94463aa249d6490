"""Writes the stored files with release 0.1.0. They are never written again by later code.

PYTHONPATH=/a/built/checkout/of/10a030e:. python python_tests/released/make.py
"""

import contextlib
import inspect
import json
import pickle
import pkgutil
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.export import Dim

import ordinal_ext as ox
from python_tests.released import commands, estimators, modules
from python_tests.released.stored import FOLDER, parameters, plain

OPS = ["rank_hinge", "bag_max", "bag_max_backward", "gather_rows"]
REFERENCES = ["adjacent_rank_hinge", "cnnpor_loss", "pos_at_top_loss", "bag_max_conv"]


class Stopped(Exception):
    pass


@contextlib.contextmanager
def stopped_midway():
    checkpoint = pkgutil.resolve_name("ordinal_ext.training._checkpoint:Checkpoint")
    save = checkpoint.save

    def save_then_stop(self, network, optimizer, progress):
        save(self, network, optimizer, progress)
        if len(progress.history) == estimators.STOPPED_AFTER:
            raise Stopped

    with mock.patch.object(checkpoint, "save", save_then_stop), contextlib.suppress(Stopped):
        yield


def scratch():
    return Path(tempfile.mkdtemp(dir=FOLDER / "scratch"))


def checkpoints(home):
    for name, fit in estimators.CHECKPOINTED.items():
        folder = scratch()
        with stopped_midway():
            fit.run(fit.model().set_params(checkpoint=folder), folder)
        shutil.copy(folder / "checkpoint.safetensors", home / f"{name}.safetensors")
        model = fit.run(fit.model().set_params(checkpoint=folder), folder)
        yield name, fit.outputs(model, folder)


def pickled_estimators(home):
    for name, fit in estimators.PICKLED.items():
        model = fit.run(fit.model(), scratch())
        (home / f"{name}.pickle").write_bytes(pickle.dumps(model))
        yield name, fit.outputs(model, scratch())
    for name, fit in estimators.UNFITTED.items():
        (home / f"{name}.pickle").write_bytes(pickle.dumps(fit.model()))
        yield name, fit.outputs(fit.run(fit.model(), scratch()), scratch())


def command_line(home):
    for name, command in commands.COMMANDS.items():
        folder, model = scratch(), home / f"{name}.safetensors"
        if name in commands.CHECKPOINTED:
            with stopped_midway():
                command.train(folder, model, "--checkpoint", folder)
            shutil.copy(folder / "checkpoint.safetensors", home / f"{name}-checkpoint.safetensors")
        command.train(scratch(), model)
        yield name, command.predictions(model, scratch())


def pickled_modules(home):
    for name, (build, inputs) in modules.MODULES.items():
        module = build()
        torch.save(module, home / f"{name}.pt")
        state = plain(module.state_dict())
        yield name, {"state_dict": state, "outputs": modules.descend(module, inputs())}
    (home / "RankSampler.pickle").write_bytes(pickle.dumps(modules.sampler()))
    yield "RankSampler", modules.batches(modules.sampler())
    # A pickle names a function or a class by the private module that defines it.
    named = {name: pkgutil.resolve_name(name) for name in public_names()}
    (home / "names.pickle").write_bytes(pickle.dumps(named))


def programs(home):
    for name, (build, inputs) in modules.PROGRAMS.items():
        module = build()
        program = torch.export.export(module, inputs(), dynamic_shapes=[{0: Dim.DYNAMIC}] * 2)
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # It holds this machine's paths.
        torch.export.save(program, home / f"{name}.pt2")
        yield name, modules.descend(module, inputs(28))
    yield "torch", torch.__version__


def public_names():
    for module in ("ordinal_ext", "ordinal_ext.nn", "ordinal_ext.metrics", "ordinal_ext.training"):
        names = (f"{module}:{name}" for name in pkgutil.resolve_name(module).__all__)
        yield from (name for name in names if callable(pkgutil.resolve_name(name)))
    yield from (f"ordinal_ext.reference:{name}" for name in REFERENCES)
    yield "ordinal_ext.cli:main"


def interface(home):
    signatures = {}
    for name in public_names():
        thing = pkgutil.resolve_name(name)
        signatures[name] = parameters(thing)
        for method, function in inspect.getmembers(thing, inspect.isroutine):
            if method[0] != "_" and function.__module__.startswith(ox.__name__):
                signatures[f"{name}.{method}"] = parameters(function)
    yield from signatures.items()
    yield "schemas", {op: str(getattr(torch.ops.ordinal_ext, op).default._schema) for op in OPS}
    yield "flags", {command: commands.flags(command) for command in commands.WITH_FLAGS}


GROUPS = {
    "checkpoints": checkpoints,
    "estimators": pickled_estimators,
    "commands": command_line,
    "modules": pickled_modules,
    "programs": programs,
    "interface": interface,
}

if __name__ == "__main__":
    (FOLDER / "scratch").mkdir(parents=True)
    for group, write in GROUPS.items():
        np.random.seed(0)
        torch.manual_seed(0)
        (FOLDER / group).mkdir()
        results = write(FOLDER / group)
        lines = ",\n".join(f'"{name}": {json.dumps(plain(result))}' for name, result in results)
        (FOLDER / group / "expected.json").write_text(f"{{\n{lines}\n}}\n")
    shutil.rmtree(FOLDER / "scratch")
