"""Makes a wheel name just the PyTorch versions that it has a library for, and hold the shader compiler."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# PyTorch's own libraries are loaded before ours. On Windows the shader compiler is linked in.
BUNDLERS = {
    "linux": "auditwheel repair --exclude libtorch* --exclude libc10* --wheel-dir",
    "darwin": "delocate-wheel --exclude libtorch --exclude libc10 --ignore-missing-dependencies --wheel-dir",
}


def requirement(libraries: list[str]) -> str:
    minors = sorted({int(re.split(r"\W", name)[1]) for name in libraries})
    gaps = [f"!=2.{it}.*" for it in range(minors[0], minors[-1]) if it not in minors]
    return "torch" + ",".join([f">=2.{minors[0]}", f"<2.{minors[-1] + 1}", *gaps])


def pin(wheel: Path, scratch: Path) -> Path:
    subprocess.run(
        [sys.executable, "-m", "wheel", "unpack", "--dest", scratch / "unpacked", wheel], check=True
    )
    (root,) = (scratch / "unpacked").iterdir()
    (metadata,) = root.glob("*.dist-info/METADATA")
    line = f"Requires-Dist: {requirement([it.name for it in root.glob('torch_vk/_libraries/*')])}"
    text = re.sub(r"(?m)^Requires-Dist: torch[<>].*", line, metadata.read_text(encoding="utf-8"))
    metadata.write_text(text, encoding="utf-8")
    subprocess.run([sys.executable, "-m", "wheel", "pack", "--dest-dir", scratch, root], check=True)
    return next(scratch.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("folder", type=Path, help="for the finished one")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        pinned = pin(arguments.wheel, Path(scratch))
        if sys.platform in BUNDLERS:
            subprocess.run([*BUNDLERS[sys.platform].split(), arguments.folder, pinned], check=True)
        else:
            shutil.copy(pinned, arguments.folder)


if __name__ == "__main__":
    main()
