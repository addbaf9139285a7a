"""A patched function still behaves as its kind does."""

from torch_vk._patches.patching import wrap


def test_a_class_method_gets_the_class_that_it_was_called_on():
    class Base:
        @classmethod
        def describe(cls, text):
            return cls, text

    class Derived(Base):
        pass

    @wrap(Base, "describe")
    def _louder(original, text):
        return original(text.upper())

    assert Base.describe("a") == (Base, "A")
    assert Derived().describe("b") == (Derived, "B")
