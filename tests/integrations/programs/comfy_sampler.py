"""Samples from a tiny UNet with ComfyUI. The arguments are its folder, a file for the result, and its own."""

import sys

folder, result, *sys.argv[1:] = sys.argv[1:]
sys.path.insert(0, folder)

import comfy.options  # noqa: E402

comfy.options.enable_args_parsing()

import comfy.model_management as management  # noqa: E402
import comfy.model_patcher  # noqa: E402
import comfy.sample  # noqa: E402
import comfy.supported_models  # noqa: E402
import torch  # noqa: E402

device = management.get_torch_device()
sizes = {
    "in_channels": 4,
    "out_channels": 4,
    "model_channels": 32,
    "channel_mult": [1, 2],
    "num_res_blocks": [1, 1],
}
depths = {"transformer_depth": [1, 1], "transformer_depth_output": [1] * 4, "transformer_depth_middle": 1}
config = comfy.supported_models.SD15(
    {"image_size": 8, "use_spatial_transformer": True, "legacy": False, "context_dim": 16, **sizes, **depths}
)
config.set_inference_dtype(management.unet_dtype(device, 10**9), None)
model = config.get_model({})
generator = torch.Generator().manual_seed(0)
for weight in model.diffusion_model.parameters():
    weight.data.copy_(torch.randn(weight.shape, generator=generator) * 0.1)
patcher = comfy.model_patcher.ModelPatcher(model, device, management.unet_offload_device())
noise, wanted, unwanted = (
    torch.randn(it, generator=generator) for it in ((1, 4, 8, 8), (1, 5, 16), (1, 5, 16))
)
with torch.inference_mode():
    image = comfy.sample.sample(
        patcher,
        noise,
        3,
        2.0,
        "euler",
        "normal",
        [[wanted, {}]],
        [[unwanted, {}]],
        noise * 0,
        disable_pbar=True,
    )
facts = {
    "device": device.type,
    "dtype": model.get_dtype(),
    "memory": management.vram_state.name,
    "partly loaded": model.model_lowvram,
}
torch.save((image, facts | {"fused": management.pytorch_attention_enabled()}), result)
