"""Runs each group in a process of its own, so that a crash, a hang or a lost device costs only that group."""

import os
import subprocess
import sys
import time

from tqdm import tqdm

from torch_vk.check import report
from torch_vk.check.cases import GROUPS

PATIENCE_SECONDS = 600
# The words of TORCH_VK_DISABLE, those that cost least first.
FEATURES = [
    "cooperative_matrix",
    "float_atomics",
    "unified_memory",
    "float64",
    "int64",
    "subgroups",
    "float16",
    "narrow_storage",
]


def faults_of(group: str, disabled: str = "") -> list[str]:
    settings = {
        "TORCH_VK_FALLBACK": "error",
        "TORCH_VK_DISABLE": f"{os.environ.get('TORCH_VK_DISABLE', '')},{disabled}",
    }
    command = [sys.executable, "-m", "torch_vk.check.group", group]
    try:
        done = subprocess.run(
            command, env=os.environ | settings, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return [f"it did not end within {PATIENCE_SECONDS} s"]
    faults = done.stdout.splitlines()
    if done.returncode not in (0, 1) or (done.returncode == 1 and not faults):
        faults += [f"it ended with status {done.returncode}", *done.stderr.splitlines()[-1:]]
    return faults if done.returncode else []


def remedy_for(group: str) -> str:
    if faults_of(group, "all"):
        return "No word of TORCH_VK_DISABLE avoids this."
    word = next((word for word in FEATURES if not faults_of(group, word)), "all")
    return f"TORCH_VK_DISABLE={word} avoids this."


def main(groups: list[str]) -> int:
    facts = report.gather()
    print(report.as_text(facts), end="\n\n", flush=True)
    if not facts["devices"]:
        return 1
    failed = 0
    for group in tqdm(groups or GROUPS, unit="group", leave=False, disable=None):
        start = time.monotonic()
        faults = faults_of(group)
        verdict = "FAILED" if faults else f"passed all {len(GROUPS[group])}"
        tqdm.write(f"{group:<16}{verdict:<16}{time.monotonic() - start:4.0f} s")
        for line in faults and [*faults, remedy_for(group)]:
            tqdm.write(f"  {line}")
        failed += bool(faults)
    return int(failed > 0 or not facts["ok"])
