import pytest
import tiny
import torch
from diffusers import DDIMPipeline, DDIMScheduler, UNet2DModel
from support import assert_same, run_python, sample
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


@pytest.mark.parametrize("options", [{}, {"record_stream": True}, {"low_cpu_mem_usage": True}], ids=str)
@torch.no_grad()
def test_group_offloading_with_a_stream(saved, options):
    unet, x = DDIMPipeline.from_pretrained(saved).unet, sample(1, 3, 4, 4)
    expected = unet(x, 1).sample
    unet.enable_group_offload(DEVICE, offload_type="leaf_level", use_stream=True, **options)
    for _ in range(2):
        assert_same(unet(x.to(DEVICE), 1).sample, expected)


def test_a_stream_adds_no_waits_on_a_gpu_with_its_own_memory(saved):
    script = f"""
from diffusers import DDIMPipeline
for streams in (True, False):
    unet = DDIMPipeline.from_pretrained({str(saved)!r}).unet.requires_grad_(False)
    unet.enable_group_offload("vk", offload_type="leaf_level", use_stream=streams)
    for _ in range(2):
        before = torch.vk.stats()["waits"]
        unet(torch.ones(1, 3, 4, 4, device="vk"), 1).sample.cpu()
    print(torch.vk.stats()["waits"] - before)
"""
    with_stream, without = map(int, run_python(script, TORCH_VK_DISABLE="unified_memory").stdout.split())
    assert with_stream <= without
