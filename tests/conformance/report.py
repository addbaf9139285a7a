"""Tables of a run's results."""

import collections

from support import DTYPES

NAMES = [str(dtype).removeprefix("torch.") for dtype in DTYPES]
STATUSES = ("device", "fallback", "failed")


def table(header, rows):
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def summary(results):
    counts = collections.Counter((dtype, status) for (_, dtype), (status, _) in results.items())
    rows = []
    for dtype in NAMES:
        own = [counts[dtype, status] for status in STATUSES]
        if sum(own):
            rows.append([dtype, sum(own), f"{own[0]} ({own[0] / sum(own):.1%})", *own[1:]])
    return table(["dtype", "Entries", "On the device", "Fall back", "Differ or raise"], rows)


def page(results):
    by_entry = collections.defaultdict(dict)
    for (name, dtype), (status, _) in results.items():
        by_entry[name][dtype] = status
    rows = [
        [
            f"`{name}`",
            *(" ".join(it for it in NAMES if statuses.get(it) == status) for status in STATUSES[1:]),
        ]
        for name, statuses in sorted(by_entry.items())
        if set(statuses.values()) != {"device"}
    ]
    exceptions = table(["Entry", "Falls back to the CPU", "Differs or raises"], rows)
    parts = [
        "# Supported operators",
        "Each entry of PyTorch's OpInfo database, in each dtype that the CPU takes for it, against the CPU. "
        "`make conformance` writes this page; [Testing](testing.md#conformance) gives the method.",
        summary(results),
        exceptions if rows else "No entry falls back, differs or raises.",
    ]
    return "\n\n".join(parts) + "\n"
