"""Under redirection, what a function asks of `torch.cuda` has the same answer when it is compiled whole."""

import torch
from torch import cuda


def under_autocast(x):
    with torch.autocast("cuda", torch.bfloat16):
        asked = torch.is_autocast_enabled() + 2 * torch.is_autocast_enabled("cuda")
        return x[None] @ x[:, None] + asked, x.to(torch.get_autocast_dtype("cuda"))


def on_a_side_stream(x):
    side = cuda.Stream()
    with cuda.stream(side), cuda.device(0):
        y = x + 1
    cuda.current_stream().wait_stream(side)
    cuda.synchronize()
    return y


FUNCTIONS = [
    under_autocast,
    on_a_side_stream,
    lambda x: x + torch.is_autocast_enabled(x.device.type),
    lambda x: x + cuda.is_available() + 2 * torch.backends.mps.is_available() + 4 * cuda.is_initialized(),
    lambda x: x * cuda.device_count() + cuda.current_device() + 2 * cuda.is_bf16_supported(),
    lambda x: x + cuda.get_device_capability()[0] + len(cuda.get_device_name()),
    lambda x: x + cuda.get_device_properties(x.device).max_threads_per_block,
    lambda x: x + torch.get_device_module("cuda").device_count(),
    lambda x: x + x.is_cuda + 2 * x.cpu().is_cuda,
    lambda x: x.cpu().cuda() + x.cpu().to("cuda") + torch.ones(3, device="cuda"),
]

x = torch.ones(3, device="cuda")
for function in FUNCTIONS:
    compiled = torch.compile(function, fullgraph=True)
    for casts in (False, True):
        with torch.autocast("cuda", enabled=casts):
            torch.testing.assert_close(compiled(x), function(x), rtol=0, atol=0)
