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
    rows = []
    for name, statuses in sorted(by_entry.items()):
        cells = [[dtype for dtype in NAMES if statuses.get(dtype) == status] for status in STATUSES]
        rows.append([f"`{name}`", *("all" if cell == NAMES else " ".join(cell) for cell in cells)])
    return "\n\n".join(
        [
            "# Operators",
            "Written by `make conformance`; [testing.md](testing.md) gives the method and the run. "
            "A dtype that a row does not name is one that the CPU refuses, or that the run left out.",
            summary(results),
            table(["Entry", "On the device", "Falls back to the CPU", "Differs or raises"], rows) + "\n",
        ]
    )
