"""Fails if the objects in FOLDER use something of PyTorch's that the Windows wheel there does not export.

It needs LLVM's tools. Only names are compared, since the two compilers spell types differently.
"""

import re
import subprocess
import sys
from pathlib import Path

OF_PYTORCH = re.compile(r"(at|c10d?|caffe2|fmt|libkineto|pybind11|torch)::|THP")
# Microsoft's compiler reaches these through functions, or makes its own copy.
ONLY_WITH_MINGW = re.compile(r"typeinfo|vtable|VTT for|UndefinedTensorImpl::_singleton")


def output(*command: object, text: str | None = None, check: bool = True) -> str:
    return subprocess.run(
        list(map(str, command)), input=text, capture_output=True, text=True, check=check
    ).stdout


def names(declarations: str) -> set[str]:
    text = re.sub(r"\[abi:\w+\]", "", declarations)
    text = text.replace("operator<<", "shift").replace("operator()", "call")
    while (shorter := re.sub(r"<[^<>\n]*>", "", text)) != text:
        text = shorter
    heads = (line.split("(")[0].split() for line in text.splitlines() if not ONLY_WITH_MINGW.search(line))
    return {head[-1].lstrip("*&") for head in heads if head}


def main(folder: Path) -> int:
    libraries = [folder / "torch" / "lib" / f"{it}.dll" for it in ("c10", "torch_cpu", "torch_python")]
    symbols = re.findall(r"Name: (\S+)", output("llvm-readobj", "--coff-exports", *libraries))
    exported = names(output("llvm-undname", text="\n".join(symbols), check=False))  # C's names are no error
    used, defined = (
        names(output("llvm-nm", "--demangle", "--format=just-symbols", which, *folder.glob("*.o")))
        for which in ("--undefined-only", "--defined-only")
    )
    called = {it for it in used if OF_PYTORCH.match(it)}
    missing = sorted(called - exported - defined)
    print(f"{folder}: {len(called)} names of PyTorch's, of which these are not exported: {missing}")
    return bool(missing) or not called


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
