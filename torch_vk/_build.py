"""PyTorch's C++ interface changes with each minor version and with XPU support. A library serves only one."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path

PACKAGE = Path(__file__).parent


def library_folder(version: str, has_xpu: bool, package: Path = PACKAGE) -> Path:
    built = sorted(it.name for it in package.glob("_libraries/*"))
    if not built:
        raise ImportError(
            f"{package} holds only the sources of torch-vk. Run `make setup` there, or start Python "
            "in another folder to use an installed copy."
        )
    wanted = ".".join(version.split(".")[:2]) + ("-xpu" if has_xpu else "")
    if wanted not in built:
        raise ImportError(
            f"torch-vk was built for PyTorch {', '.join(built)}, but {wanted} is installed. Rebuild it from "
            "its source folder: pip install --no-build-isolation --no-deps --force-reinstall ."
        )
    return package / "_libraries" / wanted


def load_library(version: str, has_xpu: bool) -> None:
    """As torch_vk._C."""
    folder = library_folder(version, has_xpu)
    spec = importlib.machinery.PathFinder.find_spec("torch_vk._C", [str(folder)])
    if spec is None or spec.loader is None:
        raise ImportError(f"{folder} holds no library for this version of Python. Install torch-vk again.")
    library = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(library)
    sys.modules[spec.name] = vars(sys.modules["torch_vk"])["_C"] = library
    for driver in PACKAGE.glob("_driver/lib*"):
        library.offer_driver(str(driver))
