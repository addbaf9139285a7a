"""Runs Triton's own passes. torch_vk.kernels.triton turns their result into a kernel."""

import dataclasses
import hashlib
import importlib
from pathlib import Path
from typing import Any

from triton._C.libtriton import ir, passes
from triton.backends.compiler import BaseBackend, GPUTarget


@dataclasses.dataclass(frozen=True)
class Options:
    """All that Triton reads, or that kernels for CUDA pass. Only `debug` has an effect here."""

    num_warps: int = 4
    num_ctas: int = 1
    num_stages: int = 3
    warp_size: int = 32
    maxnreg: int | None = None
    debug: bool = False
    sanitize_overflow: bool = True
    arch: str = "vk"
    backend_name: str = "vk"
    enable_fp_fusion: bool = False
    launch_cooperative_grid: bool = False
    extern_libs: Any = None
    instrumentation_mode: str = ""
    fpsan_homomorphic_casts: bool = False
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4nv", "fp8e5", "fp8e4b8", "fp8e5b16")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "ieee"
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0

    def hash(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()


def _reader() -> Any:
    return importlib.import_module("torch_vk.kernels.triton.reader")


def _optimize(module: Any, metadata: dict[str, Any]) -> Any:
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    if hasattr(passes.ttir, "add_rewrite_tensor_pointer"):  # later versions do it in the front end
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.ttir.add_reorder_broadcast(manager)
    passes.common.add_cse(manager)
    passes.common.add_licm(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "make_ttir")
    return module


def _write_down(module: Any, metadata: dict[str, Any]) -> bytes:
    metadata.update(name=module.get_entry_func_name(), shared=0)
    return _reader().read(module).encode()


class Backend(BaseBackend):
    binary_ext = "program"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return target.backend == "vk"

    def hash(self) -> str:
        sources = (Path(it).read_bytes() for it in (__file__, _reader().__file__))
        return hashlib.sha256(b"".join(sources)).hexdigest()

    def parse_options(self, options: dict[str, Any]) -> Options:
        names = {it.name for it in dataclasses.fields(Options)}
        return Options(**{name: it for name, it in options.items() if name in names and it is not None})

    def add_stages(self, stages: dict[str, Any], options: Options, language: Any = None) -> None:
        stages.update(ttir=_optimize, program=_write_down)

    def load_dialects(self, context: Any) -> None:
        pass

    def get_module_map(self) -> dict[str, Any]:
        """CUDA's module only names the functions, and the program computes them by those names."""
        return {
            "triton.language.extra.libdevice": importlib.import_module("triton.language.extra.cuda.libdevice")
        }

    def get_codegen_implementation(self, options: Options) -> dict[str, Any]:
        return {"min_dot_size": lambda left, right: (1, 1, 1)}

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()
