"""Records traces on one stand-in driver, in a process of its own: a driver's stand-in must be preloaded."""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from audit import ggml
from audit.gauges import ON
from audit.ledger import Ledger, Trace

Traces = dict[str, Trace | str]  # or why there is none


def record(library: str, gpu: str, folder: Path, names: list[str]) -> Traces:
    """`library` is "torch_vk" or "ggml". `folder` is emptied, and receives the kernels."""
    traces: Traces = {}
    with tempfile.NamedTemporaryFile() as out:
        command = [
            str(ON),
            gpu,
            sys.executable,
            "-W",
            "ignore",
            "-m",
            __name__,
            library,
            str(folder),
            out.name,
        ]
        status = subprocess.run(
            [*command, *names], env=os.environ | {"TORCH_VK_FALLBACK": "error"}
        ).returncode
        if saved := out.read():
            traces = pickle.loads(saved)
    return {name: traces.get(name, f"its process ended with status {status}") for name in names}


def _trace_ggml(ledger: Ledger, name: str) -> Trace:
    return ledger.record(ggml.YARDSTICKS[name]())


def _trace_torch_vk(ledger: Ledger, name: str) -> Trace:
    # Loaded only here, so that ggml's process has no other user of Vulkan.
    from audit.figures import CASES

    vk = importlib.import_module("torch_vk").vk
    vk.empty_cache()
    others = vk.memory_allocated()
    work = next(case for case in CASES if case.name == name).prepare()
    inputs = vk.memory_allocated() - others

    def finish() -> None:
        result = work()  # held, because the work for a dropped result may be skipped
        vk.synchronize()
        del result

    finish()  # tables and optimizers' states are made only once
    vk.reset_peak_memory_stats()
    trace = ledger.record(finish)
    trace.input_bytes, trace.extra_bytes = inputs, vk.max_memory_allocated() - others - inputs
    return trace


def main(library: str, folder: str, out: str, *names: str) -> None:
    ledger, trace = Ledger(Path(folder)), _trace_ggml if library == "ggml" else _trace_torch_vk
    traces: Traces = {}
    for name in names:
        try:
            traces[name] = trace(ledger, name)
        except RuntimeError as error:
            traces[name] = str(error).splitlines()[0]
        Path(out).write_bytes(pickle.dumps(traces))


if __name__ == "__main__":
    main(*sys.argv[1:])
