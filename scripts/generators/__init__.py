"""One module for each kind of generated file. Its `files()` gives each path with the text that belongs there."""

import importlib
import pkgutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
# In alphabetical order, which puts the dashboards before the manifests that hold them.
NAMES = [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]


def generate(name: str) -> dict[Path, str]:
    return importlib.import_module(f"{__name__}.{name}").files()
