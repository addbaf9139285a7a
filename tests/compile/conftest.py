import pytest
import torch


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.filterwarnings("error:vk. a graph could not be compiled"))


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
