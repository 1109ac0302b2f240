"""Includes and imports point down the layers, and inline PTX has one home."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEADERS = ROOT / "include" / "tilewright"
LAYERS = ["target", "layout", "format", "atom", "pipeline", "dsl", "kernels", "gemm"]
SOURCES = ROOT / "src"
SOURCE_LAYERS = ["base", "cpu", "device", "gemm", "families", "plan", "api", "c", "inspect"]
PACKAGE = ROOT / "python" / "tilewright"
# Each module or subpackage may import those in its own row and in the rows before it.
PYTHON_LAYERS = [
    ["_core", "_words", "_formats", "_epilogue", "_tile", "_tuning", "_cute", "layout"],
    [
        "_views",
        "_writes",
        "_norm",
        "_dispatch",
        "_unfused",
        "_stored",
        "_cut",
        "_dequantize",
        "_quantized",
        "_packed",
        "_column_order",
        "_recipes",
    ],
    ["_linear", "_masked", "_matmul", "_moe", "_explain"],
    ["_ops"],
    ["_functional", "_module", "nn", "dsl"],
]


def sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".hpp", ".cpp", ".cuh", ".cu")]


def library_includes(path):
    return re.findall(r'#include [<"]tilewright/([^>"]+)', path.read_text())


def height(header):
    """The umbrella headers at the top may include anything."""
    return LAYERS.index(header.split("/")[0]) if "/" in header else len(LAYERS)


def test_includes_point_down():
    names = {path: path.relative_to(HEADERS).as_posix() for path in sources(HEADERS)}
    upward = [
        (name, included)
        for path, name in names.items()
        for included in library_includes(path)
        if height(included) > height(name)
    ]
    assert upward == []


def test_src_has_no_loose_files():
    assert {path.name for path in SOURCES.iterdir()} == {*SOURCE_LAYERS, "CMakeLists.txt"}


def test_includes_in_src_point_down():
    pairs = [
        (path.parent.name, folder)
        for path in sources(SOURCES)
        for folder in re.findall(r'#include "(?!tilewright/)([^/"]*)', path.read_text())
    ]
    assert ("plan", "families") in pairs
    rank = SOURCE_LAYERS.index
    assert [pair for pair in pairs if rank(pair[1]) > rank(pair[0])] == []


def test_only_the_device_layer_names_the_cuda_runtime():
    users = [p for p in sources(SOURCES) if re.search(r"\bcu(da)?[A-Z]\w+", p.read_text())]
    assert {path.parent.name for path in users} == {"device"}


def python_imports():
    """For each of our modules, those that it imports, even within a function."""
    paths = {
        path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")
    }
    modules = {parts[:-1] if parts[-1] == "__init__" else parts: parts for parts in paths}
    graph = {module: set() for module in modules}
    for module, parts in modules.items():
        for node in ast.walk(ast.parse(paths[parts].read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                source = (*parts[: -node.level], *filter(None, (node.module or "").split(".")))
                for name in ((*source, alias.name) for alias in node.names):
                    graph[module].add(name if name in modules or name == ("_core",) else source)
    return graph


def python_height(module):
    """What no row lists is on top, with the integrations and the command line."""
    rows = (row for row, names in enumerate(PYTHON_LAYERS) if module and module[0] in names)
    return next(rows, len(PYTHON_LAYERS))


def test_imports_point_down():
    graph = python_imports()
    assert ("_ops", "linear_op") in graph["_functional",]
    pairs = [(module, other) for module, imported in graph.items() for other in imported]
    assert [pair for pair in pairs if python_height(pair[1]) > python_height(pair[0])] == []


def test_imports_form_no_cycle():
    graphlib.TopologicalSorter(python_imports()).prepare()


def test_the_simulator_shares_no_code():
    assert [path for path in sources(ROOT / "sim") if library_includes(path)] == []


def test_inline_ptx_lives_in_the_atoms():
    with_ptx = [
        p
        for p in sources(HEADERS) + sources(ROOT / "src")
        if re.search(r"\basm\s*(volatile|\()", p.read_text())
    ]
    assert {path.parent.name for path in with_ptx} == {"atom"}
