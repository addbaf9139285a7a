"""Random draws in traced graphs."""

import operator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointPolicy

from torch_vk._patches.patching import Function, wrap


def draws(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def _save_draws(original: Function, joint: torch.fx.GraphModule) -> bool:
    """Activation checkpointing would draw them again, from a state that PyTorch cannot save for "vk"."""
    for node in (it for it in joint.graph.nodes if draws(it.target)):
        if any(torch.is_tensor(it) and it.is_vk for it in tree_leaves(node.meta.get("val"))):
            for it in (node, *(it for it in node.users if it.target is operator.getitem)):
                it.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return original(joint)


def save_in_checkpoints(partitioners: Any) -> None:
    wrap(partitioners, "has_recomputable_ops")(_save_draws)  # every partitioner asks this first
