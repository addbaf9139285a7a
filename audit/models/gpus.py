"""The GPUs that are modelled."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    title: str
    units: int  # compute units, each with two SIMDs
    hertz: float
    bandwidth: float
    peaks: dict[int, float]  # multiply-adds in a SIMD's cycle, by the bytes of an element
    pairs: bool  # whether simple float instructions take 64 lanes in one cycle
    first_argument: int  # its register


GPUS = {
    "rdna3": Gpu("RX 7900 XTX", 96, 2.5e9, 960e9, {2: 128, 4: 64, 8: 2}, pairs=True, first_argument=0),
    "rdna2": Gpu("RX 6900 XT", 80, 2.25e9, 512e9, {2: 64, 4: 32, 8: 2}, pairs=False, first_argument=2),
}
BARRIER_SECONDS = 2e-6
LOAD_CYCLES, SCALAR_LOAD_CYCLES, SHARED_LOAD_CYCLES = 500, 50, 40  # from asking to having
LINE = 64  # bytes
