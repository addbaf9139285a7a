import pytest
import tiny
import torch
from sentence_transformers import SentenceTransformer
from support import assert_same
from tiny import DEVICE
from transformers import BertConfig, BertModel

TEXTS = ["w1 w2 w3", "w4", "w5 w6"]


@pytest.mark.parametrize("device", [DEVICE, None])
def test_embeddings_are_those_of_the_cpu(device, tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tiny.WORDS), **sizes)).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    model = SentenceTransformer(str(tmp_path), device=device)
    if device or tiny.REDIRECTED:
        tiny.assert_on_vk(model)
    embeddings = model.encode(TEXTS, convert_to_tensor=True)
    expected = SentenceTransformer(str(tmp_path), device="cpu").encode(TEXTS, convert_to_tensor=True)
    assert_same(embeddings, expected)
    assert_same(model.similarity(embeddings, embeddings), model.similarity(expected, expected))
