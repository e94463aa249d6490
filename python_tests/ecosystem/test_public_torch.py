"""A torch that renames a private symbol must break neither the import nor an eager call."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import ordinal_ext as ox

ROOT = Path(__file__).parents[2]
EAGER_CALLS = """
import sys, torch
import ordinal_ext as ox
from python_tests.ecosystem.subjects import BAGS, LOSSES, batch, build, step

for name in LOSSES | BAGS:
    step(build(name), *batch(name))
    with torch.inference_mode():
        build(name)(*batch(name))
x, ranks = torch.randn(8, 4, requires_grad=True), torch.arange(8) % 4
ox.cnnpor_loss(x, x[:, 0], ranks, sample_weight=ranks).backward()
ox.bag_max_conv(x, x[:2], batch=ranks).sum().backward()
ox.bag_max_conv(torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 8])), x[:2])
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("ordinal_ext")))
"""


def private_names(source):
    """Attributes and imports with one leading underscore, but a class's own and `os._exit`."""
    used, own = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute):
            on_self = isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")
            (own if on_self else used).add(node.attr)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                path = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                used.update(path if path[0] == "torch" else ())
    return {
        name for name in used - own - {"_exit"} if name.startswith("_") and not name.endswith("__")
    }


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("torch._C.f()", {"_C"}),
        ("from torch.jit._trace import is_tracing", {"_trace"}),
        ("import torch._dynamo", {"_dynamo"}),
        ("x._ragged_idx", {"_ragged_idx"}),
        ("self._group, torch.__version__", set()),
    ],
)
def test_the_search_finds_private_names(source, found):
    assert private_names(source) == found


def test_the_import_and_eager_calls_load_no_module_with_a_private_name():
    output = subprocess.check_output([sys.executable, "-c", EAGER_CALLS], text=True, cwd=ROOT)
    loaded = [Path(file) for file in output.split() if file.endswith(".py")]
    assert "_autograd.py" in {path.name for path in loaded}
    found = {str(path): private_names(path.read_text(encoding="utf-8")) for path in loaded}
    assert {path: names for path, names in found.items() if names} == {}


def test_one_file_holds_every_private_name_of_the_ops_and_modules():
    package = Path(ox.__file__).parent
    files = [*package.glob("ops/**/*.py"), *package.glob("nn/*.py")]
    found = [path.name for path in files if private_names(path.read_text(encoding="utf-8"))]
    assert found == ["_internals.py"]


def test_this_torch_has_the_private_names():
    from ordinal_ext.ops import _internals

    def modes():
        return _internals.is_transformed(), _internals.is_under("Grad"), _internals.is_under("Vmap")

    def record(x):
        seen.append(modes())
        _internals.assert_all(x > 0, "x must be positive")
        return x.sum()

    seen, x = [], torch.ones(2)
    for function in (record, torch.func.grad(record), torch.vmap(record)):
        function(x)
        with pytest.raises(RuntimeError, match="x must be positive"):
            function(-x)
    with torch.autograd.forward_ad.dual_level():
        assert modes() == (True, False, False)
    assert seen[::2] == [(False, False, False), (True, True, False), (True, False, True)]
    with pytest.raises(RuntimeError, match="process group"):
        _internals.find_group("no such group")
