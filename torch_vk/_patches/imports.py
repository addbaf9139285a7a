"""Adapts a module once the program has imported it, and never imports it first."""

import logging
import sys
from collections import defaultdict
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

Adapter = Callable[[Any], None]

_adapters: dict[str, list[Adapter]] = defaultdict(list)


def when_imported(*names: str) -> Callable[[Adapter], Adapter]:
    """A decorator whose function is called with each of these modules, at once if it is already there."""

    def register(adapter: Adapter) -> Adapter:
        for name in names:
            _adapters[name].append(adapter)
            if sys.modules.get(name) is not None:
                _apply(adapter, sys.modules[name])
        return adapter

    return register


def _apply(adapter: Adapter, module: Any) -> None:
    try:
        adapter(module)
    except Exception:  # a version that the adapter does not know must still import
        logging.getLogger("torch_vk").info("%s was not adapted to vk", module.__name__, exc_info=True)


class _AdaptingLoader:
    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: Any) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for adapter in _adapters[self._spec.name]:
            _apply(adapter, sys.modules.get(self._spec.name, module))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _adapters:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _AdaptingLoader(spec)
        return spec


sys.meta_path.insert(0, _Finder())
