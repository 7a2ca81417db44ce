"""Everything that exists only to open stored files. It loads on demand, and may import anything.

A pickle names each class by its module. For a module that is gone, ``register_old_modules`` puts a
stand-in in ``sys.modules``, which finds the class in its present place.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

from neurologic._migrations.moved import MOVED


def register_old_modules() -> None:
    for path in {name.partition(":")[0] for name in MOVED}:
        stand_in = ModuleType(f"neurologic.{path}")
        vars(stand_in)["__getattr__"] = partial(_find, path)
        sys.modules[stand_in.__name__] = stand_in


def _find(path: str, name: str) -> object:
    if name == "__path__":  # it may be the package of other stand-ins
        return []
    if name.startswith("__") or (place := MOVED.get(f"{path}:{name}", MOVED.get(path))) is None:
        raise AttributeError(name)
    module, _, new_name = place.partition(":")
    found = getattr(import_module(f"neurologic.{module}"), new_name or name)
    return import_module("neurologic._migrations.states").upgrading(found)
