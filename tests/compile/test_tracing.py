"""A traced program sees eager mode's layouts and numbers, by whichever door it comes."""

import pytest
import torch
import torch.nn.functional as F
from compiling import check_compiled, run
from support import assert_same, sample
from torch import nn
from torch._inductor.compile_fx import compile_fx
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = pytest.mark.once
LAST = torch.channels_last


def chain(x):
    return (x.sin() * 2 + 1).tanh()


@pytest.mark.parametrize("dynamic", [False, True])
def test_attentions_heads_are_joined_by_a_view(dynamic):
    def attend(x):
        heads = x.unflatten(2, (2, 8)).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).view(x.shape) + x

    check_compiled(attend, sample(2, 6, 16), grad=True, options={"dynamic": dynamic})


@pytest.mark.parametrize(
    "shapes", [[(1, 2, 512, 8), (1, 1, 512, 8)], [(2, 512, 8)] * 2, [(2, 1, 2, 512, 8), (512, 8)]]
)
def test_attention_stores_no_scores_where_eager_mode_stores_none(shapes):
    def peak(function):
        tensors = [sample(*shape).to("vk") for shape in shapes]
        torch.vk.reset_peak_memory_stats()
        before = torch.vk.memory_allocated()
        return function(*tensors), torch.vk.max_memory_allocated() - before

    def attend(query, shared):
        return F.scaled_dot_product_attention(query, shared, shared, is_causal=True)

    (expected, eager), (actual, compiled) = peak(attend), peak(torch.compile(attend))
    assert_same(actual, expected)
    assert compiled <= eager < 512 * 512 * 4


def test_a_channels_last_convolution_is_viewed_as_tokens():
    def tokens(image, weight):
        return F.conv2d(image, weight, stride=2).permute(0, 2, 3, 1).view(-1, 5).relu()

    check_compiled(tokens, sample(2, 3, 4, 6).to(memory_format=LAST), sample(5, 3, 2, 2), grad=True)


def test_a_channels_last_network_adds_no_copies():
    layers = [it for _ in range(3) for it in (nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())]
    model = nn.Sequential(*layers).to("vk", memory_format=LAST).requires_grad_(False)
    assert check_compiled(model, sample(2, 4, 6, 6).to(memory_format=LAST)) == (3, 6)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: F.batch_norm(x.mT, None, None, training=True), (2, 3, 4)),
        (lambda x: F.pixel_shuffle(x.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1), (2, 3, 5, 8)),
        (lambda x: torch.fft.rfft(x, dim=1), (2, 6, 4)),
        (lambda x: F.logsigmoid(x.t()), (3, 4)),
        (lambda x: x.t().softmax(0), (3, 4)),
    ],
    ids=["batch norm", "pixel shuffle", "FFT", "logsigmoid", "softmax"],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_that_is_contiguous_in_eager_mode_can_be_viewed(function, shape, dynamic):
    check_compiled(lambda x: function(x).view(-1) * 2, sample(*shape), options={"dynamic": dynamic})


def test_an_expanded_half_has_no_say_in_the_layout():
    x, y = sample(1, dtype=torch.half), sample(3, 4, dtype=torch.half)
    check_compiled(lambda x, y: (x.expand(4, 3) * y.t()).t().view(-1) + 1, x, y)


def test_a_strided_copy_reads_eager_modes_layout():
    check_compiled(
        lambda x: torch.as_strided_copy(x.t().contiguous() * 2, (3, 4), (2, 1)), sample(4, 6), exact=True
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: (x * (1 - rate * 0.1)).add(x, alpha=-rate),
        lambda x, level: F.huber_loss(x * level, x * 0, delta=level + 0.25),
    ],
    ids=["rate", "loss"],
)
def test_a_float_is_that_of_each_call(function):
    x = torch.linspace(-9, 9, 13, device="vk")
    for _ in range(2):  # the second time from PyTorch's caches
        torch.compiler.reset()
        compiled = torch.compile(function)
        for number in (1.0, 2.0, 0.25, 0.5):
            assert_same(compiled(x, number), function(x, number))


def test_formulas_follow_the_default_dtype():
    counts = torch.tensor([2**24 + 1])
    compiled = torch.compile(lambda it: it > 2**24 + 0.5)
    try:
        for dtype in (torch.float32, torch.float64):
            torch.set_default_dtype(dtype)
            assert compiled(counts.to("vk")).item() == (dtype == torch.float64)
    finally:
        torch.set_default_dtype(torch.float32)


def standalone(function, x):
    return torch._inductor.standalone_compile(make_fx(function)(x), [x], dynamic_shapes="from_example_inputs")


DOORS = {
    "compile_fx": lambda x: torch.compile(chain, backend=lambda graph, inputs: compile_fx(graph, inputs)),
    "optimize": lambda x: torch._dynamo.optimize("inductor")(chain),
    "inductor.compile": lambda x: torch._inductor.compile(make_fx(chain)(x), [x]),
    "standalone_compile": lambda x: standalone(chain, x),
}


@pytest.mark.parametrize("door", DOORS)
def test_every_door_leads_to_our_compiler(door):
    x = sample(3, 4)
    (result, *_), launches = run(DOORS[door](x.to("vk")), [x])
    assert_same(result, chain(x))
    assert launches == 1


def test_a_standalone_artifact_is_saved_and_loaded(tmp_path):
    x, path = sample(3, 4).to("vk"), str(tmp_path / "artifact")
    with torch._inductor.utils.fresh_cache():
        standalone(lambda it: (chain(it),), x).save(path=path)
    assert_same(torch._inductor.CompiledArtifact.load(path=path)(x), chain(x))


@pytest.mark.parametrize(
    "name", ["joint_custom_post_pass", "post_grad_custom_pre_pass", "post_grad_custom_post_pass"]
)
def test_a_users_pass_is_kept(name):
    class SineToCosine(CustomGraphPass):
        def __call__(self, graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
                node.target = torch.ops.aten.cos.default

        def uuid(self):
            return name

    x = sample(5).to("vk")
    with torch._inductor.config.patch({name: SineToCosine()}):
        assert_same(torch.compile(lambda it: it.sin() + 1)(x), x.cos() + 1)


def test_an_error_in_a_users_pass_is_not_stepped_round():
    x = sample(5).to("vk").requires_grad_()
    with (
        torch._inductor.config.patch(joint_custom_post_pass=lambda graph: 1 / 0),
        pytest.raises(Exception, match="ZeroDivisionError"),
    ):
        torch.compile(chain)(x)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_streams_events_and_device_functions_trace(backend):
    outer, finished = torch.vk.Stream(), torch.vk.Event()

    def work(x):
        side, ready = torch.vk.Stream(), torch.vk.Event()
        side.wait_stream(torch.vk.current_stream())
        with torch.vk.stream(side), torch.vk.device(x.device):
            y = x.sin() * torch.vk.device_count()
            ready.record()
        ready.wait()
        with torch.vk.stream(outer), torch.vk.stream(None), torch.vk.device_of(y):
            y = y + torch.vk.current_device() + torch.vk.is_available() + len(torch.vk.get_device_name())
        torch.vk.current_stream().wait_stream(outer)
        finished.record()
        torch.vk.synchronize()
        return y + 1

    check_compiled(work, sample(5, 3), options={"backend": backend})
    assert finished.query()
