"""Kernels, each beside the binder that launches it. Importing a module registers its binders."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
