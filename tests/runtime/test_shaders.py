"""Users' own shaders, in GLSL."""

import pytest
import torch
from support import assert_same, kernels_of, launches_of, sample, submissions_of

pytestmark = pytest.mark.core

HEADER = """#version 460
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 8, local_size_y = 4) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference) readonly buffer Quads { vec4 at[]; };
"""
SCALE = f"""{HEADER}
layout(push_constant) uniform Arguments {{ Floats target; float factor; Quads source; ivec2 size; }};
void main() {{
  ivec2 i = ivec2(gl_GlobalInvocationID.xy);
  int at = i.y * size.x + i.x;
  if (all(lessThan(i, size))) target.at[at] = dot(source.at[at], vec4(factor));
}}"""


@pytest.fixture
def scale():
    return torch.vk.compile_shader(SCALE)


def summed(scale, x, factor=2):
    out = x.new_empty(x[..., 0].numel() + 1)[1:]
    scale(out, factor, x, (x.size(1), x.size(0)), threads=(x.size(1), x.size(0)))
    return out.view(x.shape[:2])


def test_arguments_fill_the_push_constants(scale):
    x = sample(5, 19, 4)
    assert_same(summed(scale, x.to("vk") + 1) - 1, 2 * (x + 1).sum(2) - 1)
    assert launches_of(lambda it: summed(scale, it), x) == 1
    assert len(kernels_of(lambda it: summed(scale, it), x)) == 1


def test_a_source_as_an_editor_on_windows_saves_it():
    scale = torch.vk.compile_shader("\ufeff" + SCALE.replace("\n", "\r\n"))
    assert summed(scale, torch.ones(1, 1, 4, device="vk")).item() == 8


def test_a_graph_replays_it(scale):
    x = torch.ones(5, 9, 4, device="vk")
    with torch.vk.graph(graph := torch.vk.Graph()):
        out = summed(scale, x) + 1
    x.fill_(3)
    graph.replay()
    assert out.unique().tolist() == [25]


@pytest.mark.parametrize("width, is_split", [("1 << 17", True), ("8 * gl_NumWorkGroups.x", False)])
def test_a_long_launch_is_split_unless_the_shader_reads_its_size(width, is_split):
    number = torch.vk.compile_shader(f"""{HEADER}
layout(push_constant) uniform Arguments {{ Floats target; int rounds; }};
void main() {{
  uint at = gl_GlobalInvocationID.y * ({width}) + gl_GlobalInvocationID.x;
  for (int round = 0; round < rounds; ++round) target.at[at] += at;
}}""")
    target = torch.zeros(8 << 17, device="vk")
    assert (submissions_of(lambda: number(target, 2, threads=(1 << 17, 8))) > 1) == is_split
    assert_same(target, 2.0 * torch.arange(8 << 17), exact=True)


@pytest.mark.parametrize(
    "change, error, words",
    [
        (lambda it: it[:3], TypeError, r"takes 4 arguments \(target, factor, source, size\), but got 3"),
        (lambda it: [it[0].cpu(), *it[1:]], TypeError, "target must be a tensor on vk, but got one on cpu"),
        (lambda it: [it[0].int(), *it[1:]], TypeError, "target holds torch.float32, but got torch.int32"),
        (lambda it: [it[0][::2], *it[1:]], ValueError, "target must be contiguous"),
        (lambda it: [it[0], "two", *it[2:]], TypeError, "factor takes 1 of torch.float32"),
        (lambda it: [*it[:2], it[2][1:], it[3]], ValueError, "source to be aligned to 16 bytes"),
        (lambda it: [*it[:3], (1, 0.5)], TypeError, "size takes 2 of torch.int32"),
        (lambda it: [*it[:3], (1, 1 << 31)], ValueError, "does not fit size"),
    ],
)
def test_wrong_arguments(scale, change, error, words):
    target = torch.zeros(4, device="vk")
    with pytest.raises(error, match=words):
        scale(*change([target, 1.0, torch.ones(16, device="vk"), (4, 1)]), threads=4)
    assert not target.any()


@pytest.mark.parametrize(
    "rest, error, words",
    [
        ("void main() { missing = 1; }", SyntaxError, "shader:6.*missing"),
        ('#include "memory.glsl"\nvoid main() {}', SyntaxError, "include"),
        ("layout(binding = 0) buffer B { int b; };\nvoid main() { b = 1; }", ValueError, "no bindings"),
        ("shared int many[1 << 20];\nvoid main() { many[0] = 1; }", ValueError, "bytes of shared memory"),
    ],
)
def test_wrong_sources(rest, error, words):
    with pytest.raises(error, match=words):
        torch.vk.compile_shader(HEADER + rest)
