import pytest
import tiny
import torch
from accelerate import Accelerator, cpu_offload
from accelerate.state import AcceleratorState
from accelerate.utils import set_seed
from support import assert_same, sample
from tiny import DEVICE, network


@pytest.fixture(autouse=True)
def fresh_state():
    AcceleratorState._reset_state(reset_partial_state=True)


def train(accelerator):
    model = network()
    loader = torch.utils.data.DataLoader(sample(4, 4).repeat(3, 1), batch_size=4)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), loader)
    for batch in loader:
        optimizer.zero_grad()
        accelerator.backward(model(batch).square().mean())
        optimizer.step()
    tiny.assert_on_vk(model)
    return model


def test_training_gives_the_weights_of_a_loop_on_the_cpu():
    expected = tiny.descend(network(), lambda model: model(sample(4, 4)).square().mean(), steps=3)
    tiny.assert_same_weights(train(Accelerator()), expected)


def test_float16_is_scaled():
    accelerator = Accelerator(mixed_precision="fp16")
    model = train(accelerator)
    with accelerator.autocast():
        assert model[0](torch.ones(4, device=DEVICE)).dtype == torch.float16
    assert accelerator.scaler.is_enabled() and accelerator.scaler.get_scale() > 1
    tiny.assert_changed(model, tiny.weights(network()))


def test_a_saved_state_holds_the_generator(tmp_path):
    accelerator = Accelerator()
    set_seed(1)
    accelerator.save_state(tmp_path)
    drawn = torch.rand(4, device=DEVICE)
    accelerator.load_state(tmp_path)
    assert_same(torch.rand(4, device=DEVICE), drawn, exact=True)


def test_offloaded_layers_run_on_the_device():
    output = cpu_offload(network(), torch.device(DEVICE))(sample(4, 4).to(DEVICE))
    assert output.is_vk
    assert_same(output, network()(sample(4, 4)))
