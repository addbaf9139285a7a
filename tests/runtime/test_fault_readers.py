"""A fault raises in the thread that caused it and in any that reads its results, and in no other."""

import threading

import pytest
import torch
from support import run_python

pytestmark = pytest.mark.core


def in_another_thread(function):
    """Its result, or the class of its exception."""
    outcome = []

    def run():
        try:
            outcome.append(function())
        except Exception as error:
            outcome.append(type(error))

    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    return outcome[0]


def out_of_range():
    return torch.ones(4, device="vk")[torch.tensor([9], device="vk")]


def hear_of_it():
    with pytest.raises(IndexError, match="index 9"):
        torch.vk.synchronize()


def test_an_innocent_thread_is_not_disturbed():
    out_of_range()
    assert in_another_thread(lambda: torch.ones(1, device="vk").item()) == 1
    assert in_another_thread(torch.vk.synchronize) is None
    hear_of_it()


@pytest.mark.parametrize(
    "derive",
    [lambda y: y, torch.clone, lambda y: (y * 2).sum(), lambda y: torch.zeros(1, device="vk").add_(y)],
    ids=["itself", "copied", "computed", "added_in_place"],
)
def test_whoever_reads_a_faulty_result_raises(derive):
    faulty = out_of_range()
    derived = derive(faulty)
    assert in_another_thread(derived.tolist) is IndexError
    assert in_another_thread(lambda: derive(faulty).tolist()) is IndexError
    hear_of_it()


def test_a_faulty_result_raises_at_every_read_until_it_is_overwritten():
    faulty = out_of_range()
    hear_of_it()
    for read in (faulty.tolist, faulty.item, (faulty + 1).cpu):
        with pytest.raises(IndexError):
            read()
    assert faulty.fill_(3).item() == 3


def test_memory_that_held_a_faulty_result_is_clean_for_its_next_owner():
    address = out_of_range().data_ptr()
    fresh = [torch.full((1,), 2.0, device="vk") for _ in range(4096)]
    (heir,) = (tensor for tensor in fresh if tensor.data_ptr() == address)
    assert in_another_thread(heir.item) == 2
    hear_of_it()


def test_two_threads_each_hear_of_their_own_fault():
    def divide_by_zero():
        zero = torch.zeros(1, dtype=torch.int32, device="vk")
        zero // zero
        torch.vk.synchronize()

    out_of_range()
    assert in_another_thread(divide_by_zero) is RuntimeError
    hear_of_it()


def test_the_caller_answers_for_its_backward_pass():
    x = torch.ones(2, device="vk", requires_grad=True)
    x.register_hook(lambda grad: (out_of_range(), grad)[1])
    (x * 2).sum().backward()
    assert in_another_thread(torch.vk.synchronize) is None
    hear_of_it()


@pytest.mark.once
@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("fail()", 1),
        ("import threading; threading.Thread(target=fail).start()", 1),
        ("try: fail().item()\nexcept IndexError: pass", 0),
    ],
    ids=["unread", "in_a_thread", "handled"],
)
def test_a_fault_that_nobody_reads_fails_the_process(ending, status):
    script = f"""
def fail(): return torch.ones(3, device="vk")[torch.tensor([7], device="vk")]
print("output is kept")
{ending}
"""
    finished = run_python(script)
    assert (finished.returncode, finished.stdout) == (status, "output is kept\n")
    assert ("index 7 is out of bounds" in finished.stderr) == bool(status)
