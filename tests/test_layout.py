"""The layout that docs/architecture.md describes."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import neurologic

# From the top down. A module may import from its own folder, and from the lines after its own.
LEVELS = [
    ["_migrations"],
    ["explanation"],
    ["report", "repair"],
    ["audit"],
    ["grounding.tabular", "grounding.tokens", "grounding.lexicon", "grounding.regions"],
    ["grounding.words"],
    ["grounding"],
    ["search"],
    ["rules"],
    ["predicates"],
    ["feature_functions", "targets"],
    ["models"],
    ["logic"],
    ["text"],
    ["data"],
    ["_display"],
    ["_utils"],
]
LEVEL_OF = {folder: level for level, folders in enumerate(LEVELS) for folder in folders}
WITHOUT_TORCH = ("logic", "text", "data", "_display", "_utils")
ROOT = Path(neurologic.__file__).parent


def imports_of(root):
    """Map each module to what it imports, also inside functions and only for types."""
    paths = {}
    for path in root.rglob("*.py"):
        parts = ("neurologic", *path.relative_to(root).with_suffix("").parts)
        paths[".".join(parts).removesuffix(".__init__")] = path
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[module].update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{source}.{alias.name}" for alias in node.names)
                graph[module].update(name if name in paths else source for name in names)
    return graph


def folder_of(module):
    """Return the innermost folder of LEVELS that holds a module. The public API is in none."""
    holders = [folder for folder in LEVEL_OF if f"{module}.".startswith(f"neurologic.{folder}.")]
    return max(holders, key=len, default=None)


def upward_imports(graph):
    for module in sorted(graph.keys() - {"neurologic"}):
        for name in sorted(graph[module]):
            own, other = folder_of(module), folder_of(name)
            is_lower = other is not None and LEVEL_OF[other] > LEVEL_OF[own]
            if name.split(".")[0] == "neurologic" and other != own and not is_lower:
                yield module, name


def torch_importers(graph):
    return [
        module
        for module, names in graph.items()
        if folder_of(module) in WITHOUT_TORCH and "torch" in {name.split(".")[0] for name in names}
    ]


def test_imports_point_down():
    assert list(upward_imports(imports_of(ROOT))) == []


def test_no_modules_import_each_other():
    assert list(TopologicalSorter(imports_of(ROOT)).static_order())


def test_the_lower_folders_never_import_torch():
    assert torch_importers(imports_of(ROOT)) == []


def test_only_models_borrows_or_hooks_a_module():
    tools = {"neurologic.models.runtime.borrowing", "neurologic.models.runtime.hooks"}
    users = {folder_of(module) for module, names in imports_of(ROOT).items() if names & tools}
    assert users == {"models", "feature_functions"}  # whose SentenceCNN runs a network of its own


def test_the_checks_find_planted_faults(tmp_path):
    files = {
        "grounding/tokens/a.py": "from ..lexicon.b import X\nimport neurologic.rules",
        "text/c.py": "if TYPE_CHECKING:\n    from . import d",
        "text/d.py": "from neurologic.text.c import X\ndef f():\n    from torch.nn import Linear",
    }
    for name, code in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(code)
    graph = imports_of(tmp_path)
    assert [name for _, name in upward_imports(graph)] == ["neurologic.grounding.lexicon.b"]
    assert torch_importers(graph) == ["neurologic.text.d"]
    with pytest.raises(CycleError):
        TopologicalSorter(graph).prepare()


def test_saved_rules_load_and_print_without_torch_or_numba():
    code = (
        "import sys, neurologic\n"
        "for path in sys.argv[1:]:\n"
        "    rules = neurologic.RuleSet.load(path)\n"
        "    str(rules), rules._repr_html_()\n"
        "sys.exit(len({'torch', 'numba'} & sys.modules.keys()))"
    )
    saved = Path(__file__).parent / "logic/saved"
    paths = [saved / name for name in ("table-v1.json", "sets-v2.json", "tokens-v3.json")]
    subprocess.run([sys.executable, "-c", code, *paths], check=True)
