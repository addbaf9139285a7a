// Assertions that do not wait for the device. A failure raises by the next read.
#include "engines/elementwise/map.h"
#include "launch/interned.h"

namespace torch_vk::assertion_ops {
namespace {

void assert_async(const at::Tensor& self, std::string_view text) {
  TORCH_CHECK(self.numel() == 1, "_assert_async: Boolean value of Tensor with ",
              self.numel() == 0 ? "no values" : "more than one value", " is ambiguous");
  Map map("_assert_async", self);
  const Value holds = map.input(self, c10::kBool);
  const char* const message = map.specialize(interned(text.empty() ? "Assertion is failed" : text));
  map.run([&] { fault_unless(holds, message); });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_assert_async.msg", assert_async);
  m.impl("_assert_async", [](const at::Tensor& self) {
    assert_async(self, "Expected Tensor with single nonzero value, but got zero");
  });
  m.impl("_functional_assert_async.msg",
         [](const at::Tensor& self, std::string_view text, const at::Tensor& token) {
           assert_async(self, text);
           return token.clone();
         });
}

}  // namespace torch_vk::assertion_ops
