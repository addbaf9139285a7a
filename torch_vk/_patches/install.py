"""Applies the patches. It is a module of its own because they import torch.vk, which needs `names`."""

from torch_vk._patches import (
    attention,
    backward_errors,
    compiler,
    cpu_programs,
    encoder,
    export,
    missing_hooks,
    processes,
)


def install() -> None:
    for module in (
        missing_hooks,
        compiler,
        attention,
        encoder,
        cpu_programs,
        backward_errors,
        processes,
        export,
    ):
        module.install()
