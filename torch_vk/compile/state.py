"""Tells the hooks in PyTorch whether the graph at hand is being compiled for "vk", and how."""

from contextvars import ContextVar
from typing import NamedTuple


class Options(NamedTuple):
    replays: bool


current_options: ContextVar[Options | None] = ContextVar("current_options", default=None)
