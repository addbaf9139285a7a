import pytest
import tiny
import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel
from support import assert_same
from tiny import DEVICE


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = UNet2DModel(sample_size=4, layers_per_block=1, norm_num_groups=2, **blocks)
    scheduler = DDIMScheduler(num_train_timesteps=10)
    DDIMPipeline(unet, scheduler).save_pretrained(folder := tmp_path_factory.mktemp("pipeline"))
    return folder


def image(pipeline):
    noise = torch.Generator().manual_seed(0)
    return torch.from_numpy(pipeline(num_inference_steps=2, generator=noise, output_type="np").images)


def test_a_pipeline_draws_the_image_of_the_cpu(saved):
    pipeline = DDIMPipeline.from_pretrained(saved).to(DEVICE)
    tiny.assert_on_vk(pipeline.unet)
    assert_same(image(pipeline), image(DDIMPipeline.from_pretrained(saved)))
    pipeline(num_inference_steps=1, generator=torch.Generator(DEVICE), output_type="np")


@pytest.mark.parametrize("device_map", ["balanced", DEVICE])
def test_a_device_map_loads_onto_the_device(saved, device_map):
    pipeline = DDIMPipeline.from_pretrained(saved, device_map=device_map)
    tiny.assert_on_vk(pipeline.unet)
    assert_same(image(pipeline), image(DDIMPipeline.from_pretrained(saved)))


@pytest.mark.parametrize("method", ["enable_model_cpu_offload", "enable_sequential_cpu_offload"])
def test_an_offloaded_pipeline_runs_on_the_device(saved, method):
    pipeline, seen = DDIMPipeline.from_pretrained(saved), set()
    getattr(pipeline, method)()
    pipeline.unet.conv_in.register_forward_hook(lambda layer, inputs, output: seen.add(output.device.type))
    assert_same(image(pipeline), image(DDIMPipeline.from_pretrained(saved)))
    assert seen == {"vk"}
