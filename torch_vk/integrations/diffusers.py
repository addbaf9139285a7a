"""diffusers takes only the current accelerator's own name as a pipeline's `device_map`."""

from typing import Any

from torch_vk._patches.imports import when_imported
from torch_vk._patches.names import aliases


@when_imported("diffusers.pipelines.pipeline_utils")
def accept_redirected_names(module: Any) -> None:
    module.SUPPORTED_DEVICE_MAP.extend(sorted(aliases))
