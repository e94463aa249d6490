"""`allow_tf32=None` follows torch's setting, however that was made."""

import io

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ordinal_ext as ox

MATMUL = torch.backends.cuda.matmul
SETTINGS = {
    "default": (lambda: None, False),
    "high": (lambda: torch.set_float32_matmul_precision("high"), True),
    "medium": (lambda: torch.set_float32_matmul_precision("medium"), True),
    "highest": (lambda: torch.set_float32_matmul_precision("highest"), False),
    "allow_tf32": (lambda: setattr(MATMUL, "allow_tf32", True), True),
    "fp32_precision": (lambda: setattr(MATMUL, "fp32_precision", "tf32"), True),
    "every back end": (lambda: setattr(torch.backends, "fp32_precision", "tf32"), True),
}
X, WEIGHT = torch.ones(2, 3, 4), torch.ones(5, 4)
CALLS = {
    "bag_max_conv": lambda **tf32: ox.bag_max_conv(X, WEIGHT, **tf32),
    "bag_topk_conv": lambda **tf32: ox.bag_topk_conv(X, WEIGHT, k=2, **tf32),
    "maxsim": lambda **tf32: ox.maxsim(X, X, **tf32),
    "BagMaxConv": lambda **tf32: ox.nn.BagMaxConv(4, 5, **tf32)(X),
    "BagTopKConv": lambda **tf32: ox.nn.BagTopKConv(4, 5, k=2, **tf32)(X),
}


@pytest.fixture(autouse=True)
def _restore_the_setting():
    torch.compiler.reset()
    yield
    torch.set_float32_matmul_precision("highest")
    for backend in (torch.backends, MATMUL, torch.backends.mkldnn.matmul):
        backend.fp32_precision = "none"


def flag_of(op, arguments):
    names = [argument.name for argument in op._schema.arguments]
    return [arguments[names.index("allow_tf32")]] if "allow_tf32" in names else []


def flags(function, *inputs, **options):
    """The `allow_tf32` of each native op that `function` runs."""
    found = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
            found.extend(flag_of(op, arguments))
            return op(*arguments, **keywords or {})

    with Record():
        function(*inputs, **options)
    return found


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("name", CALLS)
def test_none_follows_torch_and_a_bool_overrides_it(name, setting):
    apply, expected = SETTINGS[setting]
    apply()
    assert flags(CALLS[name]) == [expected]
    assert flags(CALLS[name], allow_tf32=True) == [True]
    assert flags(CALLS[name], allow_tf32=False) == [False]


@pytest.mark.parametrize("setting", ["high", "fp32_precision"])
def test_a_compiled_module_follows_a_change(setting):
    def backend(graph, _):
        (node,) = graph.graph.find_nodes(
            op="call_function", target=torch.ops.ordinal_ext.bag_pool.default
        )
        return lambda *inputs: seen.extend(flag_of(node.target, node.args)) or graph(*inputs)

    seen, compiled = [], torch.compile(ox.nn.BagMaxConv(4, 5), backend=backend, fullgraph=True)
    compiled(X)
    SETTINGS[setting][0]()
    compiled(X)
    assert seen == [False, True]


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("setting", ["default", "high", "fp32_precision"])
def test_an_exported_program_keeps_the_setting_of_its_export(setting, strict):
    apply, expected = SETTINGS[setting]
    apply()
    program = torch.export.export(ox.nn.BagMaxConv(4, 5), (X,), strict=strict)
    assert flags(program.module(), X) == [expected]


def test_a_stored_module_keeps_its_choice():
    older = ox.nn.BagMaxConv(4, 5)
    del older.allow_tf32  # as version 0.1 pickled it
    layers, file = (
        [older, ox.nn.BagMaxConv(4, 5, allow_tf32=False), ox.nn.BagMaxConv(4, 5)],
        io.BytesIO(),
    )
    torch.save(layers, file)
    torch.set_float32_matmul_precision("high")
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert [flags(layer, X) for layer in loaded] == [[False], [False], [True]]
