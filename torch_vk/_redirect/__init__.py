"""Makes "cuda" and "mps" mean "vk", for programs that know no other accelerator.

A `torch.device("cuda")` stays what it is, and is translated where it is used. Libraries therefore
take the paths that they have for CUDA, where most would reject an unknown name.
"""

import atexit
import functools
import os
import sys

from torch_vk import vk
from torch_vk._patches.names import aliases
from torch_vk._redirect import arguments, compiled, device_modules, refusals, storages, tensors
from torch_vk_plugins import REDIRECTS


def _list_fallbacks() -> None:
    counts = sorted(vk.cpu_fallbacks().items(), key=lambda item: -item[1])
    if counts:
        lines = (f"{count:>10}  {name}" for name, count in counts)
        print("torch-vk: these operators ran on the CPU, this many times:", *lines, sep="\n", file=sys.stderr)


@functools.cache
def redirect() -> None:
    """From now on "cuda" and "mps" mean "vk", in child processes too. Call it before other imports."""
    aliases.update(("cuda", "mps"))
    for part in (device_modules, refusals, arguments, storages, tensors, compiled):
        part.install()
    os.environ[REDIRECTS] = "1"
    atexit.register(_list_fallbacks)
