"""What `python -m torch_vk` prints: all that a bug report needs to say about a machine."""

import os
import platform
import textwrap
import warnings
from typing import Any

import torch

import torch_vk
from torch_vk import vk
from torch_vk.check import self_check

Facts = dict[str, Any]

DTYPES = "float64 float32 float16 bfloat16 complex128 complex64 int64 int32 int16 int8 uint8 bool"

DRIVER_ADVICE = {
    "Linux": "Install the Vulkan loader and your GPU's driver. On Debian and Ubuntu: apt install libvulkan1 "
    "mesa-vulkan-drivers (AMD, Intel), or NVIDIA's driver. Your user must be allowed to open "
    "/dev/dri/renderD*, usually through the group 'render'. A container needs --device /dev/dri, or for "
    "NVIDIA --gpus all and NVIDIA_DRIVER_CAPABILITIES=all.",
    "Darwin": "Install the Vulkan loader and MoltenVK: brew install vulkan-loader molten-vk.",
    "Windows": "Install the current driver from your GPU's vendor; it includes Vulkan.",
}


def _describe(index: int) -> Facts:
    try:
        facts = vk.get_device_capability(index)
    except (RuntimeError, ValueError) as error:
        return {"index": index, "ok": False, "error": str(error)}
    dtypes = {name: "emulated" if name in facts["emulated"] else "native" for name in DTYPES.split()}
    failures = self_check.failures(index)
    outcome = {"checks": len(self_check.CHECKS), "failures": failures}
    return {"index": index, "ok": not failures, **facts, "dtypes": dtypes, "self_check": outcome}


def _advice(devices: list[Facts]) -> list[str]:
    if any(device.get("type") != "cpu" for device in devices):
        return []
    advice = [
        "No GPU was found. A software renderer gives the right answers, but far slower than the CPU device."
    ]
    if not devices:
        try:
            vk.init()
        except RuntimeError as error:
            advice = [str(error).partition(" Install ")[0]]  # the advice that follows is more exact
    advice.append(DRIVER_ADVICE.get(platform.system(), DRIVER_ADVICE["Linux"]))
    chosen = [name for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES") if os.environ.get(name)]
    advice += [f"{name} is set, which hides all other drivers." for name in chosen]
    return [*advice, "`vulkaninfo --summary` must list the GPU, with Vulkan 1.2 or later."]


def gather() -> Facts:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "vk: no GPU")  # the advice says so
        devices = [_describe(index) for index in range(vk.device_count())]
    return {
        "ok": bool(devices) and all(device["ok"] for device in devices),
        "versions": {
            "torch-vk": torch_vk.__version__,
            "PyTorch": str(torch.__version__),
            "Python": platform.python_version(),
        },
        "platform": platform.platform(),
        "settings": {
            name: value for name, value in os.environ.items() if name.startswith(("TORCH_VK_", "VK_"))
        },
        "devices": devices,
        "advice": _advice(devices),
    }


def _device_lines(device: Facts) -> list[str]:
    if "error" in device:
        return [f"vk:{device['index']} does not start: {device['error']}"]
    by_kind = {
        kind: ", ".join(name for name, how in device["dtypes"].items() if how == kind) or "none"
        for kind in ("native", "emulated")
    }
    if device["has_fp64"] and "float64" in device["emulated"]:
        by_kind["emulated"] += " (the driver's own float64 departs from IEEE 754)"
    checks, failures = device["self_check"]["checks"], device["self_check"]["failures"]
    total, largest = device["total_memory"] / 2**30, device["max_allocation"] / 2**30
    rows = {
        "type": f"{'software renderer' if device['type'] == 'cpu' else device['type']}, {device['vendor']}",
        "driver": f"{device['driver']}, Vulkan {device['vulkan_version']}",
        "memory": f"{total:.1f} GiB, at most {largest:.1f} GiB a tensor",
        **by_kind,
        "self-check": f"FAILED {len(failures)} of {checks}" if failures else f"passed all {checks}",
    }
    return [
        f"vk:{device['index']} {device['name']}",
        *(f"  {label:<12}{text}" for label, text in rows.items()),
        *(f"    {name}: {problem}" for name, problem in failures.items()),
    ]


def as_text(facts: Facts) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in facts["versions"].items())
    paragraphs = [
        [versions, facts["platform"], *(f"{name}={value}" for name, value in facts["settings"].items())],
        *map(_device_lines, facts["devices"]),
        [textwrap.fill(line, 100, break_on_hyphens=False) for line in facts["advice"]],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
