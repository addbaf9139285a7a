"""An output that overlaps an input gets the result of reading before writing, unless the CPU refuses it."""

import itertools

import pytest
import torch
from support import assert_same, sample

SIDE = 48


def reversed_rows(like):
    return torch.arange(SIDE - 1, -1, -1, device=like.device)


# Each reads a matrix and writes one of the same shape.
WRITERS = {
    "copy": lambda x, out: out.copy_(x),
    "add_": lambda x, out: out.add_(x),
    "neg": lambda x, out: torch.neg(x, out=out),
    "where": lambda x, out: torch.where(x > 0, x, 2 * x, out=out),
    "foreach_add_": lambda x, out: torch._foreach_add_([out], [x]),
    "foreach_copy_": lambda x, out: torch._foreach_copy_([out], [x]),
    "mm": lambda x, out: torch.mm(x, x, out=out),
    "addmm": lambda x, out: torch.addmm(x, x.clone(), x.clone(), out=out),
    "addmm_": lambda x, out: out.addmm_(x, x),
    "baddbmm": lambda x, out: torch.baddbmm(x.neg()[None], x[None], x[None], out=out[None]),
    "softmax": lambda x, out: torch._softmax(x, 0, False, out=out),
    "cumsum": lambda x, out: torch.cumsum(x, 0, out=out),
    "cummax": lambda x, out: torch.cummax(x, 0, out=(out, torch.empty_like(out, dtype=torch.int64))),
    "sort": lambda x, out: torch.sort(x, 0, out=(out, torch.empty_like(out, dtype=torch.int64))),
    "sum": lambda x, out: torch.sum(x, 0, out=out[0]),
    "var": lambda x, out: torch.var(x, 1, out=out[-1]),
    "triu": lambda x, out: torch.triu(x, out=out),
    "gather": lambda x, out: torch.gather(x, 0, reversed_rows(x).unsqueeze(1).expand_as(x), out=out),
    "index": lambda x, out: torch.ops.aten.index.Tensor_out(x, [reversed_rows(x)], out=out),
    "index_select": lambda x, out: torch.index_select(x, 0, reversed_rows(x), out=out),
    "index_add_": lambda x, out: out.index_add_(0, reversed_rows(x), x),
    "index_put_": lambda x, out: out.index_put_((reversed_rows(x),), x),
    "scatter_": lambda x, out: out.scatter_(0, reversed_rows(x).unsqueeze(1).expand_as(x), x),
    "cat": lambda x, out: torch.cat([x[7:], x[:7]], out=out),
    "split_copy": lambda x, out: torch.split_copy(x, SIDE // 2, out=list(out.split(SIDE // 2))[::-1]),
}

# The input and the output within one matrix that is a little larger. PyTorch sees only dense overlaps.
PLACES = {
    "down": lambda memory: (memory[:-1, :-1], memory[1:, :-1]),
    "up": lambda memory: (memory[1:, 1:], memory[:-1, :-1]),
    "transposed": lambda memory: (memory[:-1, :-1].t(), memory[:-1, :-1]),
    "same": lambda memory: (memory[:-1, :-1], memory[:-1, :-1]),
    "dense": lambda memory: tuple(memory.view(-1)[i : i + SIDE**2].view(SIDE, SIDE) for i in (0, 1)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_inputs_are_read_before_outputs_are_written(name):
    write = WRITERS[name]
    for where, place in PLACES.items():
        memory = sample(SIDE + 1, SIDE + 1, dtype=torch.int32).float()
        moved = memory.to("vk")
        try:
            if name != "split_copy":  # the CPU refuses it piece by piece
                write(*place(memory.clone()))
        except RuntimeError as error:
            assert "single memory location" in str(error)
            with pytest.raises(RuntimeError, match="single memory location"):
                write(*place(moved))
            continue
        x, out = place(memory)
        apart = out.clone(memory_format=torch.contiguous_format)
        write(x.clone(), apart)
        out.copy_(apart)
        write(*place(moved))
        torch.testing.assert_close(moved.cpu(), memory, msg=lambda text, where=where: f"{where}: {text}")


def test_a_shift_across_many_workgroups():
    frames = sample(2, 4, 100, 100)
    moved = frames.to("vk")
    moved[:, 1:] = moved[:, :-1]
    assert_same(moved[:, 1:], frames[:, :-1], exact=True)


def test_indices_that_lie_in_the_tensor_that_they_index():
    memory = torch.arange(400).view(200, 2).flip(0) // 2
    moved = memory.to("vk")
    for x in (memory, moved):
        places = x[:, 0].clone() if x.is_cpu else x[:, 0]
        x[:, 0].scatter_(0, places, x[:, 1] * 3)
    assert_same(moved, memory)


def test_setting_a_tensor_to_its_own_view_copies_nothing():
    x = torch.arange(6, device="vk")
    view = x[1::2]
    assert x.set_(view).data_ptr() == view.data_ptr()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.mul_(x),
        lambda x: x[:, 1:].add_(x[:, 1:]),
        lambda x: x[:, :32].copy_(x[:, 32:]),
        lambda x: x[:, ::2].copy_(x[:, 1::2]),
        lambda x: x[::2, 1:].sub_(x[1::2, :-1]),
        lambda x: x.tril_(),
        lambda x: torch.cat([x[:, 40:50], x[:, 50:60]], 1, out=x[:, :20]),
    ],
)
def test_work_in_place_and_disjoint_slices_take_no_copy(write):
    x = sample(64, 64).to("vk")
    torch.vk.reset_peak_memory_stats()
    write(x)
    assert torch.vk.max_memory_allocated() == torch.vk.memory_allocated()


def test_every_pair_of_small_slices():
    memory = torch.arange(24 * 25.0).view(24, 25)
    slices = [slice(start, start + 7 * step + 1, step) for start, step in ((0, 1), (1, 2), (2, 3))]
    views = list(itertools.product(slices, slices))
    for to, source in itertools.product(views, views):
        expected, moved = memory.clone(), memory.to("vk")
        expected[to] = memory[source].t()
        moved[to] = moved[source].t()
        assert_same(moved, expected, exact=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.linspace(1, 4, 4, out=x[:1].expand(4)),
        lambda x: torch.logspace(1, 4, 4, out=x[:1].expand(4)),
        lambda x: torch.arange(4, out=x[:1].expand(4)),
        lambda x: torch.pow(2, x[:3], out=x[1:]),
        lambda x: torch.pow(2, x, out=x[:1].expand(4)),
        lambda x: torch.addr(x[:2].view(1, 2), x[:1], x[2:], out=x[1:3].view(1, 2)),
    ],
)
@pytest.mark.parametrize("device", ["cpu", "vk"])
def test_outputs_that_the_cpu_refuses(call, device):
    with pytest.raises(RuntimeError, match="unsupported operation"):
        call(torch.arange(4.0, device=device))


def test_filling_an_expanded_tensor_warns():
    x, places = torch.zeros(1, device="vk").expand(3), torch.arange(2, device="vk")
    for fill in (
        lambda: x.index_put_((places,), x.new_ones(2)),
        lambda: x.index_fill_(0, places, 1),
        lambda: x.masked_fill_(x == 0, 1),
    ):
        with pytest.warns(UserWarning, match="expanded tensors"):
            fill()
