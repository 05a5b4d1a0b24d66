"""The libraries that tensql works with but does not need, none of which it imports until it is used."""

import importlib
import importlib.abc
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def extra(name: str) -> Any:
    """Imports a library, or says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:
            raise
        raise ImportError(f"this needs {name}: pip install 'tensql[{name}]'", name=name) from None


def is_instance(value: object, library: str, *classes: str) -> bool:
    """Whether `value` is of one of a library's classes. If the library is not imported, it cannot be."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name, ()) for name in classes))


def when_imported(name: str, action: Callable[[], object]) -> None:
    """Runs `action` now if a library is imported, and otherwise as soon as it is."""
    if sys.modules.get(name) is None:
        sys.meta_path.insert(0, _Watch(name, action))
    else:
        action()


class _Watch(importlib.abc.MetaPathFinder):
    """Lets the other finders find one module, and follows its execution with an action."""

    def __init__(self, name: str, action: Callable[[], object]) -> None:
        self._name, self._action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        # Those before this one have had their turn, or are the ones that are asking.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Followed(spec.loader, self._action)
        return spec


class _Followed(importlib.abc.Loader):
    def __init__(self, loader: importlib.abc.Loader, action: Callable[[], object]) -> None:
        self._loader, self._action = loader, action

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        self._action()
