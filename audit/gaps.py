"""The one list of figures that are known to be missed, each with its reason."""

import re

# (the whole names of cases, a figure, the reason). One that starts to be met fails the run, so this list only
# shrinks.
KNOWN_GAPS = [
    (r"(Cholesky|solve|QR|eigh|SVD), \d+", "launches", "each column takes its own launches"),
    (r"many .*", "launches", "small matrices take the large ones' algorithms"),
    (r"FFT of .*", "launches", "each pass is a launch"),
    (r"(cumsum|sort|topk) of .*", "launches", "each level or digit takes its own launches"),
    (r"topk of logits", "workspace over input", "it sorts whole rows"),
    (r"(LSTM|GRU) step", "launches", "each time step takes several launches"),
]


def reason_for(case: str, figure: str) -> str | None:
    matching = (why for cases, name, why in KNOWN_GAPS if name == figure and re.fullmatch(cases, case))
    return next(matching, None)
