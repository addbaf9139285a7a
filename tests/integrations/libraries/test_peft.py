import pytest
import tiny
from peft import LoraConfig, PeftModel, get_peft_model
from support import assert_same
from tiny import DEVICE, language_model, sentences


def trained(device):
    model = get_peft_model(language_model(), LoraConfig(target_modules=["q_proj", "v_proj"])).to(device)
    batch = sentences().to(device)
    return tiny.descend(model, lambda it: it(batch, labels=batch).loss, steps=2)


@pytest.mark.parametrize("device", [DEVICE, "cpu"])
def test_an_adapter_trains_saves_loads_and_merges(device, tmp_path):
    trained(DEVICE).save_pretrained(tmp_path)
    loaded, expected = PeftModel.from_pretrained(language_model().to(device), tmp_path), trained("cpu")
    assert {weight.is_vk for weight in loaded.parameters()} == {device == DEVICE}
    tiny.assert_same_weights(loaded, expected)
    assert_same(tiny.weights(loaded.merge_and_unload()), tiny.weights(expected.merge_and_unload()))
