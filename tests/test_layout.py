import ast
from pathlib import Path

import neurologic

STAGES = ["logic", "networks", "feature_functions", "predicates", "rules", "grounding", "report"]
ROOT = Path(neurologic.__file__).parent


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_imports_point_one_way():
    for height, stage in enumerate(STAGES):
        above = tuple(f"neurologic.{name}" for name in STAGES[height + 1 :])
        paths = list((ROOT / stage).glob("*.py"))
        assert paths
        assert not [(p.name, name) for p in paths for name in imported(p) if name.startswith(above)]
