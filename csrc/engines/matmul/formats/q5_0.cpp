// GGUF's Q5_0: a float16 scale, the top bits of 32 codes around 16, and their low four bits.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q5_0 {
namespace {

Elements decode(const Run& run) {
  const Value scale = run.half(0);
  return gguf::five_bits(run, 2).linear(scale, scale * -16);
}

[[maybe_unused]] const bool added = add_format({"Q5_0", 32, 22, decode, {{1, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q5_0
