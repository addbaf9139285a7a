"""A figure is a gauge with a limit, on some GPUs. A case is some work with its figures."""

from collections.abc import Callable
from dataclasses import dataclass

from audit import gauges
from audit.ledger import Trace
from audit.works import Prepare

XE2 = ("lunar-lake", "arc-b580")
INTEL = ("uhd770", "arc-a770", *XE2)
EVERY_GPU = ("rdna2", "rdna3", "rdna4", "amd-apu", "apple-m1", "apple-metal", "nvidia-ada", "adreno", *INTEL)


@dataclass(frozen=True)
class Ggml:
    """A limit that is a multiple of what the same gauge shows for ggml, on RDNA3."""

    yardstick: str
    times: float = 1


@dataclass(frozen=True)
class Figure:
    name: str
    gauge: Callable[[Trace], float]
    limit: float | Ggml | None  # without one, the figure is only reported
    gpus: tuple[str, ...] = ("rdna3",)
    is_least: bool = False  # the limit is a floor, not a ceiling


class Case:
    def __init__(self, name: str, prepare: Prepare, *figures: Figure) -> None:
        self.name, self.prepare, self.figures = name, prepare, figures

    def runs_on(self, gpu: str) -> bool:
        return any(gpu in figure.gpus for figure in self.figures)


def overhead(most: float | Ggml | None, gpu: str = "rdna3") -> Figure:
    return Figure("overhead", gauges.overhead, most, (gpu,))


def loads(least_bytes: int | None, gpu: str = "rdna3") -> Figure:
    return Figure("narrowest load", gauges.narrowest_load, least_bytes, (gpu,), is_least=True)


def matrix_units(gpu: str = "rdna3") -> Figure:
    return Figure("matrix units", gauges.uses_matrix_units, True, (gpu,), is_least=True)


def launches(most: int | None) -> Figure:
    return Figure("launches", gauges.launches, most)


STARTS = Figure("launches", gauges.launches, 1, EVERY_GPU, is_least=True)
NO_SCRATCH = Figure("kernels in scratch", gauges.kernels_in_scratch, 0, ("rdna3", "apple-m1", "nvidia-ada"))
NO_SPILLS_IN_LOOPS = Figure("scratch accesses in loops", gauges.scratch_in_loops, 0, INTEL)
BUSY_XE2 = Figure("matrix instructions a round", gauges.matrix_instructions, 16, XE2, is_least=True)
SKIPS_SPILLS = Figure("runs of a spilling candidate", gauges.runs_of_spilling_kernels, 1, ("arc-b580",))
WIDE_SHUFFLES = Figure("threads that shuffle", gauges.shuffle_width, 32, ("apple-metal",), is_least=True)
READS_ONCE = Figure("reads of the input", gauges.input_reads, 1)
FILLS_DEVICE = Figure("workgroups", gauges.most_workgroups, gauges.FULL_DEVICE, is_least=True)
FEW_SMALL_PIECES = Figure("small launches", gauges.small_launches, 8, ("apple-m1",))
NO_OPTNONE = Figure("kernels with optnone", gauges.kernels_with_optnone, 0, ("apple-metal",))
SMALL_WORKSPACE = Figure("workspace over input", gauges.workspace, 1)
