import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import neurologic

# From the top down. A module may import from its own folder, and from those after it.
FOLDERS = [
    "report",
    "audit",
    "grounding",
    "grounding.search",
    "grounding.columns",
    "grounding.words",
    "grounding.pictures",
    "rules",
    "predicates",
    "targets",
    "feature_functions",
    "networks",
    "logic",
    "",  # private helpers beside __init__.py
]
ROOT = Path(neurologic.__file__).parent


def imported(path, package):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def place_of(name):
    """Return the position in FOLDERS of the innermost folder that holds a name."""
    holders = [folder for folder in FOLDERS if f"{name}.".startswith(f"neurologic.{folder}.")]
    if holders:
        return FOLDERS.index(max(holders, key=len))
    return FOLDERS.index("") if name.startswith("neurologic._") else -1  # the public API is on top


def upward_imports(root):
    for path in root.rglob("*.py"):
        folder = ".".join(path.parent.relative_to(root).parts)
        place = FOLDERS.index("targets" if path == root / "targets.py" else folder)
        for name in imported(path, f"neurologic.{folder}".rstrip(".")):
            if name.startswith("neurologic") and place_of(name) < place:
                yield path.name, name


def test_imports_point_down():
    assert list(upward_imports(ROOT)) == []


def test_an_upward_import_from_a_subfolder_is_found(tmp_path):
    (tmp_path / "grounding/words").mkdir(parents=True)
    code = "from ..table import X\nfrom neurologic.grounding import search\nimport neurologic.rules"
    (tmp_path / "grounding/words/a.py").write_text(code)
    found = [name for _, name in upward_imports(tmp_path)]
    assert found == ["neurologic.grounding.table.X", "neurologic.grounding.search"]


def test_nothing_in_logic_needs_torch():
    modules = ", ".join(f"neurologic.logic.{path.stem}" for path in ROOT.glob("logic/[a-z]*.py"))
    code = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
