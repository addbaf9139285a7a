"""The file of results, and what they come to."""

import collections
import json

BAD = ["wording", "fail", "slow", "crash", "hang"]
VERDICTS = ["pass", "skip", "cpu too", *BAD]


def read(path):
    """For each test, its last outcome on each device."""
    known = collections.defaultdict(dict)
    for line in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        known[line.pop("test")].update(line)
    return known


def verdict(record):
    vk, cpu = record["vk"], record.get("cpu", {})
    if vk["status"] == "fail" and cpu.get("status") in ("fail", "crash"):
        return "cpu too"
    if vk["status"] == "wording" and set(vk["wordings"]) <= set(cpu.get("wordings", [])):
        return "pass"
    return vk["status"]


def table(verdicts):
    counts = collections.defaultdict(collections.Counter)
    for name, each in sorted(verdicts.items()):
        counts[name.split("::")[0]][each] += 1
    counts["all"] = collections.Counter(verdicts.values())
    rows = [["", *VERDICTS]] + [[file, *(row[it] for it in VERDICTS)] for file, row in counts.items()]
    return "\n".join(f"{row[0]:30}" + "".join(f"{cell:>9}" for cell in row[1:]) for row in rows)
