"""The comparison of compiled code with eager mode, and the models whose launches are counted."""

import torch
import torch.nn.functional as F
from support import assert_same, sample, twin
from torch.utils._pytree import tree_leaves, tree_map_only


def run(function, args, grad=False):
    """Results, the arguments afterwards, and gradients; and the launches that they took."""
    moved = tree_map_only(torch.Tensor, lambda it: twin(it, "vk"), args)
    tensors = [it for it in tree_leaves(moved) if torch.is_tensor(it)]
    leaves = [it.requires_grad_() for it in tensors if grad and it.is_floating_point()]
    torch.manual_seed(0)
    before = torch.vk.launch_count()
    results = function(*moved)
    outputs = [it for it in tree_leaves(results) if torch.is_tensor(it) and it.requires_grad]
    weights = [sample(*it.shape, dtype=it.dtype, seed=99).to("vk") for it in outputs]
    gradients = torch.autograd.grad(outputs, leaves, weights, allow_unused=True) if grad else ()
    return (results, tensors, gradients), torch.vk.launch_count() - before


def check_compiled(function, *args, grad=False, options=None, **comparison):
    """Gives the launches of the compiled function, and of the eager one."""
    expected, eager = run(function, args, grad)
    actual, compiled = run(torch.compile(function, **{"fullgraph": True} | (options or {})), args, grad)
    assert_same(actual, expected, **comparison)
    return compiled, eager


def llama_layer(x, cos, sin, gains, square, wide, down):
    def normed(x, gain):
        return gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))

    def rotated(x):
        first, second = x.chunk(2, -1)
        return x * cos.detach() + torch.cat([-second, first], -1) * sin.detach()

    y = normed(x, gains[0])
    query, key, value = (F.linear(y, it).unflatten(-1, (-1, 16)).transpose(1, 2) for it in square[:3])
    mixed = F.scaled_dot_product_attention(rotated(query), rotated(key), value, is_causal=True)
    x = x + F.linear(mixed.transpose(1, 2).flatten(2), square[3])
    y = normed(x, gains[1])
    return x + F.linear(F.silu(F.linear(y, wide[0])) * F.linear(y, wide[1]), down)


def llama_arguments(tokens=12):
    def weights(count, *shape):
        return [sample(*shape, seed=seed) / 8 for seed in range(count)]

    activations = sample(2, tokens, 64), *weights(2, tokens, 16)
    return *activations, weights(2, 64), weights(4, 64, 64), weights(2, 96, 64), *weights(1, 64, 96)


def runge_kutta_step(state, step=0.01):
    def lorenz(state):
        x, y, z = state.unbind(-1)
        return torch.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z], -1)

    k1 = lorenz(state)
    k2 = lorenz(state + step / 2 * k1)
    k3 = lorenz(state + step / 2 * k2)
    k4 = lorenz(state + step * k3)
    return state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def pair_energy(positions):
    squares = (positions[:, None] - positions).square().sum(-1) + 0.5
    inverse = squares.pow(-3)
    return (4 * (inverse * inverse - inverse)).triu(1).sum()
