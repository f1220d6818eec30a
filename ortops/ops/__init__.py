"""The operators. Importing this package imports, and so defines, every module under it."""

import importlib
import pkgutil

for _module in pkgutil.walk_packages(__path__, f"{__name__}."):
    if not _module.name.endswith(".jit"):  # These need numba.
        importlib.import_module(_module.name)
