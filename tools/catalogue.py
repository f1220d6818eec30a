"""The table that tells the registry which module defines which node type."""

import importlib
import pkgutil

import ortops.ops
from ortops.catalogue import MODULES
from ortops.definition import Operator
from ortops.definition.registry import spellings

_HEAD = '''"""The module of each node type, under `ortops.ops`. `make generated` writes this file."""

MODULES = {
'''


def catalogue() -> str:
    """The file's text. This process gets the new table at once."""
    tables: dict[str, dict[str, str]] = {"": {}, "ortops": {}}
    for found in pkgutil.walk_packages(ortops.ops.__path__, "ortops.ops."):
        if found.name.endswith(".jit"):  # These need numba.
            continue
        for each in vars(importlib.import_module(found.name)).values():
            if isinstance(each, type) and issubclass(each, Operator) and "domains" in vars(each):
                module = each.__module__.removeprefix("ortops.ops.")
                home = "" if "" in each.domains else "ortops"
                tables[home].update(dict.fromkeys(spellings(each), module))
    MODULES.update(tables)
    lines = []
    for home, table in tables.items():
        rows = [f'        "{name}": "{module}",' for name, module in sorted(table.items())]
        lines += [f'    "{home}": {{', *rows, "    },"]
    return _HEAD + "\n".join(lines) + "\n}\n"
