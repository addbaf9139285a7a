// GGUF's Q4_0: a float16 scale, and 32 codes of 4 bits around 8.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q4_0 {
namespace {

Elements decode(const Run& run) {
  const Value scale = run.half(0);
  return gguf::layered(run, 2, 16, 4).linear(scale, scale * -8);
}

[[maybe_unused]] const bool added = add_format({"Q4_0", 32, 18, decode, {{1, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q4_0
