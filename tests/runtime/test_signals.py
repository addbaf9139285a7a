"""Signal handlers run between operators, and Ctrl-C leaves no tensor silently half written."""

import sys

import pytest
from support import run_python

pytestmark = [pytest.mark.once, pytest.mark.skipif(sys.platform == "win32", reason="signals differ")]


def test_ctrl_c_interrupts_a_wait():
    script = """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
x = torch.ones(500, 500, device="vk")
(x @ x).sum().item()
wide = x[0, 0].expand(2**13, 2**15)
threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
try:
    while True:
        (wide @ wide.t()).cpu()
except KeyboardInterrupt:
    print("interrupted", (x @ x)[0, 0].item())
"""
    finished = run_python(script)
    assert finished.stdout == "interrupted 500.0\n", finished.stderr


@pytest.mark.slow
def test_a_handler_never_runs_inside_an_operator():
    script = """
import signal
tensors = [torch.zeros(2**23, device="vk") for _ in range(4)]
count, weight, seen = torch.zeros(4, device="vk"), torch.ones(1, requires_grad=True), []
def handler(*_):
    count.add_(1)
    seen.append(tensors[0][0].item() == tensors[-1][-1].item() and weight.view(1).sum().requires_grad)
    if len(seen) < 4:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
torch._foreach_add_(tensors, 1.0)
signal.signal(signal.SIGALRM, handler)
handler()
while len(seen) < 4:
    torch._foreach_add_(tensors, 1.0)
print(seen, count[0].item())
"""
    finished = run_python(script)
    assert finished.stdout == "[True, True, True, True] 4.0\n", finished.stderr


@pytest.mark.slow
def test_ctrl_c_lets_an_update_in_place_finish():
    script = """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
x = torch.zeros(2**24, device="vk")
x.add_(1)[0].item()
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
try:
    while True:
        x.add_(1)
except KeyboardInterrupt:
    print(x.cpu().unique().numel())
"""
    finished = run_python(script)
    assert finished.stdout == "1\n", finished.stderr


def test_the_output_of_an_operator_that_ctrl_c_cut_short_raises():
    script = """
import signal, threading
signal.signal(signal.SIGINT, signal.default_int_handler)
wide = torch.ones((), device="vk").expand(2**14, 2**15)
out = torch.empty(2**14, 2**14, device="vk")
threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
try:
    while True:
        torch.mm(wide, wide.t(), out=out)
except KeyboardInterrupt:
    try:
        print(out[-1, -1].item())
    except RuntimeError as error:
        print(error)
"""
    finished = run_python(script)
    # A fast device may have taken the whole product.
    assert "incomplete" in finished.stdout or finished.stdout == "32768.0\n", finished.stderr
