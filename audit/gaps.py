"""The one list of figures that are known to be missed, each with its reason."""

import re

# (the whole names of cases, a figure, the reason). One that starts to be met fails the run, so this list only
# shrinks.
KNOWN_GAPS: list[tuple[str, str, str]] = [
    (
        r"bfloat16 x @ w.T, 4096 x 4096 x 4096",
        "overhead",
        "each element takes two instructions to become float16",
    ),
    (r"int8 x @ w, .*", "overhead", "bytes that lie across k are loaded from workgroup memory one by one"),
    (r"int[48] weights, .*", "overhead", "each weight is decoded by itself"),
    (r"convolution, depthwise", "overhead", "nine taps do not repay their addresses and bounds"),
]


def reason_for(case: str, figure: str) -> str | None:
    matching = (why for cases, name, why in KNOWN_GAPS if name == figure and re.fullmatch(cases, case))
    return next(matching, None)
