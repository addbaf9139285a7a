"""What tells a program why it is slow."""

from torch_vk import _C

_SYNC_DEBUG_MODES = ("default", "warn", "error")


def stats() -> dict[str, int | float]:
    """Totals over all devices since the process began. Reading them does not wait or start a device."""
    return {"launches": _C.launch_count(), **_C.counters(), "transferred_bytes": _C.transferred_bytes()}


def set_sync_debug_mode(debug_mode: int | str) -> None:
    """What an operator that waits for the device does: 0 or "default", 1 or "warn", 2 or "error"."""
    if debug_mode not in (*_SYNC_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(f"invalid debug_mode {debug_mode!r}; choose from {_SYNC_DEBUG_MODES}, or 0 to 2")
    _C.set_sync_debug_mode(_SYNC_DEBUG_MODES.index(debug_mode) if isinstance(debug_mode, str) else debug_mode)


def get_sync_debug_mode() -> int:
    """0, 1 or 2, for "default", "warn" or "error"."""
    return _C.sync_debug_mode()
