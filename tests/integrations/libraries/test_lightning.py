import lightning
import pytest
import pytorch_lightning
import tiny
import torch
from support import sample
from tiny import DEVICE, network

PRECISIONS = {"32-true": torch.float32, "16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}


def fit(package, folder, **options):
    class Regression(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers, self.seen = network(), set()

        def training_step(self, batch):
            output = self.layers(batch)
            self.seen.add((output.device.type, output.dtype))
            self.log("loss", loss := output.float().square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    trainer = package.Trainer(max_epochs=3, default_root_dir=folder, logger=False, **options)
    trainer.fit(model := Regression(), torch.utils.data.DataLoader(sample(4, 4), batch_size=4))
    return model.seen, Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)


def trained_on_the_cpu():
    return tiny.descend(network(), lambda model: model(sample(4, 4)).square().mean(), steps=3)


@pytest.mark.parametrize("package", [lightning, pytorch_lightning])
@pytest.mark.parametrize("accelerator", [DEVICE, "gpu", "auto", "cpu"])
def test_trainer_gives_the_weights_of_a_loop_on_the_cpu(package, accelerator, tmp_path):
    seen, loaded = fit(package, tmp_path, accelerator=accelerator)
    on_cpu = accelerator == "cpu" or (accelerator == "auto" and not tiny.REDIRECTED)
    assert seen == {("cpu" if on_cpu else "vk", torch.float32)}
    tiny.assert_same_weights(loaded, trained_on_the_cpu())


@pytest.mark.parametrize("precision", ["16-mixed", "bf16-mixed"])
def test_trainer_in_mixed_precision(precision, tmp_path):
    seen, loaded = fit(lightning, tmp_path, accelerator=DEVICE, precision=precision)
    assert seen == {("vk", PRECISIONS[precision])}
    tiny.assert_changed(loaded, tiny.weights(network()))


@pytest.mark.parametrize("precision", PRECISIONS)
def test_fabric(precision):
    fabric, model = lightning.Fabric(accelerator=DEVICE, precision=precision), network()
    seen = set()
    model[0].register_forward_hook(lambda layer, inputs, output: seen.add((output.device.type, output.dtype)))
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), lr=0.1))
    for _ in range(3):
        optimizer.zero_grad()
        fabric.backward(model(fabric.to_device(sample(4, 4))).square().mean())
        optimizer.step()
    assert seen == {("vk", PRECISIONS[precision])}
    if precision == "32-true":
        tiny.assert_same_weights(model, trained_on_the_cpu())
    tiny.assert_changed(model, tiny.weights(network()))
