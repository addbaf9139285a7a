"""The one list of figures that are known to be missed, each with its reason."""

import re

# (the whole names of cases, a figure, the reason). One that starts to be met fails the run, so this list only
# shrinks.
KNOWN_GAPS: list[tuple[str, str, str]] = []


def reason_for(case: str, figure: str) -> str | None:
    matching = (why for cases, name, why in KNOWN_GAPS if name == figure and re.fullmatch(cases, case))
    return next(matching, None)
