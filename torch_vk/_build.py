"""PyTorch's C++ interface changes with each minor version and with XPU support. A build serves only one."""

from pathlib import Path


def check_torch_version(version: str, has_xpu: bool) -> None:
    record = Path(__file__).with_name("built_for.txt")
    if not record.exists():
        raise ImportError(
            f"{record.parent} holds only the sources of torch-vk. Run `make setup` there, or start Python "
            "in another folder to use an installed copy."
        )
    built = record.read_text().strip()
    running = version + (" with XPU" if has_xpu else "")
    if built.split(".")[:2] != running.split(".")[:2] or built.endswith("XPU") != has_xpu:
        raise ImportError(
            f"torch-vk was built for PyTorch {built}, but {running} is installed. Rebuild it from its "
            "source folder: pip install --no-build-isolation --no-deps --force-reinstall ."
        )
