"""PyTorch's C++ interface changes with each minor version, so a build serves only one."""

from pathlib import Path


def check_torch_version(running: str) -> None:
    built = Path(__file__).with_name("built_for.txt").read_text().strip()
    if built.split(".")[:2] != running.split(".")[:2]:
        raise ImportError(
            f"torch-vk was built for PyTorch {built}, but {running} is installed. Rebuild it from its "
            "source folder: pip install --no-build-isolation --no-deps --force-reinstall ."
        )
