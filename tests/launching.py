"""Starts the programs in integrations/programs, and those of the manual."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROGRAMS = Path(__file__).parent / "integrations" / "programs"
REDIRECTED = ("-m", "torch_vk", "run")


def python(*arguments, status=0, cwd=None, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(
        command,
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def two_ranks(folder, *program):
    """They meet through files, so that the only sockets are Gloo's, on loopback."""
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder / 'agents'}"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1", *meeting]
    loopback = socket.if_indextoname(1)
    return python(*torchrun, *program, GLOO_SOCKET_IFNAME=loopback, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1")


def snippets_of(page, until=None):
    """A page's Python as one program, or only what comes before a heading."""
    text = (ROOT / page).read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", text[: until and text.index(until)], re.DOTALL))
    assert code
    return code
