"""Holds a figure against its limit and the list of known gaps."""

from dataclasses import dataclass

from audit.gauges import Uncountable
from audit.ledger import Trace
from audit.limits import Figure, Ggml
from audit.record import Traces


@dataclass(frozen=True)
class Verdict:
    measured: str
    limit: str
    outcome: str
    fails: bool


def _text(value: float) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.2f}" if isinstance(value, float) else str(value)


def _read(figure: Figure, trace: Trace) -> tuple[float | None, str]:
    try:
        value = figure.gauge(trace)
    except Uncountable as error:
        return None, str(error)
    return value, _text(value)


def judge(
    figure: Figure, traces: list[Trace | str], yardsticks: Traces, gap: str | None, strict: bool
) -> Verdict:
    """`traces` has an entry for each of the figure's GPUs. Work that does not run always fails."""
    if errors := [it for it in traces if isinstance(it, str)]:
        return Verdict(errors[0], "", "FAILED to run", True)
    values, texts = zip(*(_read(figure, it) for it in traces if isinstance(it, Trace)), strict=True)
    measured, limit, source = ", ".join(texts), figure.limit, ""
    if limit is None:
        return Verdict(measured, "", "", False)
    if isinstance(limit, Ggml):
        theirs = yardsticks[limit.yardstick]
        if isinstance(theirs, str):
            return Verdict(measured, f"ggml: {theirs}", "FAILED to run", True)
        source = " (ggml's)" if limit.times == 1 else f" ({limit.times} times ggml's)"
        limit = limit.times * figure.gauge(theirs)

    sign = "" if isinstance(limit, bool) else "≥ " if figure.is_least else "≤ "
    shown = f"{sign}{_text(limit)}{source}"
    if all(it is not None and (it >= limit if figure.is_least else it <= limit) for it in values):
        return Verdict(measured, shown, "MET: remove it from audit/gaps.py" if gap else "met", bool(gap))
    return Verdict(measured, shown, f"missed, as known: {gap}" if gap else "MISSED", strict or not gap)
