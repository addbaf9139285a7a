"""Adapts a module once the program has imported it, and never imports it first."""

import functools
import logging
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import wrapt

from torch_vk._patches.patching import applied

Adapter = Callable[[Any], None]

adapters: dict[str, list[Adapter]] = defaultdict(list)


def when_imported(*names: str) -> Callable[[Adapter], Adapter]:
    """A decorator whose function is called with each of these modules, at once if it is already there."""

    def register(adapter: Adapter) -> Adapter:
        for name in names:
            adapters[name].append(adapter)
            wrapt.register_post_import_hook(functools.partial(_apply, adapter), name)
        return adapter

    return register


def _apply(adapter: Adapter, module: Any) -> None:
    name = module.__name__
    try:
        adapter(sys.modules.get(name, module))  # a lazy module puts another in its place
        applied.setdefault(name, True)
    except Exception:  # a version that the adapter does not know must still import
        applied[name] = False
        logging.getLogger("torch_vk").info("%s was not adapted to vk", name, exc_info=True)
