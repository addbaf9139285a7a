"""Unpacks PyTorch's wheels into FOLDER/VERSION, to build against. By default, every supported version."""

import argparse
import re
import subprocess
import sys
from pathlib import Path


def supported_versions() -> list[str]:
    project = (Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8")
    first, end = re.findall(r"torch>=2\.(\d+),<2\.(\d+)", project)[0]
    return [f"2.{minor}" for minor in range(int(first), int(end))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("versions", nargs="*", default=supported_versions(), help="such as 2.14")
    parser.add_argument("--platform", help="another system's, such as win_amd64")
    parser.add_argument("--ends", action="store_true", help="only the first and the last of them")
    arguments = parser.parse_args()
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--quiet",
        "--no-deps",
        "--no-compile",
        "--only-binary=:all:",
    ]
    pip += [f"--platform={arguments.platform}"] if arguments.platform else []
    for version in (arguments.versions[0], arguments.versions[-1]) if arguments.ends else arguments.versions:
        if not (target := arguments.folder / version).exists():
            subprocess.run([*pip, f"--target={target}", f"torch=={version}.*"], check=True)


if __name__ == "__main__":
    main()
