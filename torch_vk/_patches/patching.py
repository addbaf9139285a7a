"""Ways to change code that has no hook for a new device."""

import functools
import inspect
import re
import sys
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]

# Whether each patch could be applied, by its target's name. A test demands that all could.
applied: dict[str, bool] = {}


def require(*targets: str, or_else: str) -> None:
    """For a feature whose results depend on these patches."""
    if lost := [it for it in targets if not applied.get(it)]:
        raise RuntimeError(
            f"vk: torch-vk cannot adapt this version of {', '.join(lost)}, so {or_else}. "
            "Use a version that its manual lists as tested."
        )


def override(owner: Any, name: str, applies: Callable[..., bool], method: Function) -> None:
    """Calls `method` in place of the owner's own, for the arguments that `applies` accepts."""

    @wrap(owner, name)
    def choose(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return (method if applies(*args, **kwargs) else original)(*args, **kwargs)


def wrap(owner: Any, name: str, *, everywhere: bool = False) -> Callable[[Function], None]:
    """A decorator whose function replaces a function, method or property, and receives the original first.

    Where the owner has no such name, that is only recorded. `everywhere` also reaches its importers.
    """

    def replace(wrapper: Function) -> None:
        def around(original: Function) -> Function:
            @functools.wraps(original)
            def call(*args: Any, **kwargs: Any) -> Any:
                return wrapper(original, *args, **kwargs)

            return call

        applied[f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"] = hasattr(owner, name)
        if not hasattr(owner, name):
            return
        stored = inspect.getattr_static(owner, name, None)
        if isinstance(stored, property):
            setattr(owner, name, stored.getter(around(stored.__get__)))
        elif isinstance(stored, classmethod):

            @functools.wraps(stored.__func__)
            def call_for(cls: type, /, *args: Any, **kwargs: Any) -> Any:
                return wrapper(stored.__get__(None, cls), *args, **kwargs)

            setattr(owner, name, classmethod(call_for))
        elif isinstance(stored, staticmethod):
            setattr(owner, name, staticmethod(around(getattr(owner, name))))
        elif everywhere:
            replace_everywhere(getattr(owner, name), around(getattr(owner, name)))
        else:
            setattr(owner, name, around(getattr(owner, name)))

    return replace


def replace_everywhere(original: Any, replacement: Any) -> None:
    for module in list(sys.modules.values()):
        # Asking a lazy module for its attributes would load it.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
        names.update({name: replacement for name, value in list(names.items()) if value is original})


class StandIn(type):
    """A class that cannot be patched, with another way to make its instances."""

    make: Function
    recognizes: Callable[[Any], bool]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.make(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.recognizes(instance)


def stand_in_for(original: type, make: Function, **members: Any) -> StandIn:
    # torch.compile compares the functions that it meets with private methods of such classes.
    members = {it: getattr(original, it, None) for it in dir(original) if re.match("_[^_]", it)} | members
    members |= {"make": make, "recognizes": lambda it: isinstance(it, original)}
    return StandIn(original.__name__, (), {"__module__": original.__module__, **members})
