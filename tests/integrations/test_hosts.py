"""torchrun across two hosts, which are network namespaces that reach only each other."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.once, pytest.mark.slow]
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_distributed.py"
ADDRESSES = ("192.0.2.1", "192.0.2.2")
LINK = "link0"
EACH_METHOD = pytest.mark.parametrize("method", ["ddp", "fsdp"])


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    names = [f"torch-vk-{os.getpid()}-{rank}" for rank in range(2)]
    with contextlib.ExitStack() as cleanup:
        for name in names:
            try:
                ip(f"netns add {name}")
            except (FileNotFoundError, subprocess.CalledProcessError):
                pytest.skip("needs iproute2, and the right to make network namespaces")
            cleanup.callback(ip, f"netns delete {name}")
        ip(f"-n {names[0]} link add {LINK} type veth peer name {LINK} netns {names[1]}")
        for name, address in zip(names, ADDRESSES, strict=True):
            ip(f"-n {name} address add {address}/24 dev {LINK}")
            ip(f"-n {name} link set {LINK} up")
            ip(f"-n {name} link set lo up")
        yield names


def processes_on(host):
    return [int(pid) for pid in subprocess.check_output(["ip", "netns", "pids", host]).split()]


def kill(processes):
    for pid in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


@pytest.fixture
def start(hosts):
    """Starts the example on each host, and returns the two launchers."""

    def launch(rank, arguments):
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}"]
        command = ["ip", "netns", "exec", hosts[rank], "timeout", "600", *torchrun]
        return subprocess.Popen(
            [*command, f"--master-addr={ADDRESSES[0]}", EXAMPLE, *arguments],
            env={**os.environ, "GLOO_SOCKET_IFNAME": LINK},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    yield lambda *arguments: [launch(rank, arguments) for rank in range(2)]
    for host in hosts:
        kill(processes_on(host))


@EACH_METHOD
def test_two_hosts_get_the_results_of_one_process(start, method):
    for rank, launcher in enumerate(start(method)):
        output = launcher.communicate()[0]
        assert launcher.returncode == 0, output
        assert f"rank {rank} agrees with one process. CPU fallbacks: none" in output


@EACH_METHOD
def test_a_killed_rank_gives_the_other_an_error(hosts, start, method):
    survivor, _ = start(method, "--steps=1000000000")
    assert any("step 10:" in line for line in survivor.stdout)
    kill(processes_on(hosts[1]))
    output = survivor.communicate()[0]
    assert survivor.returncode == 1 and re.search("RuntimeError: .*(closed|reset|Broken pipe)", output), (
        output
    )
