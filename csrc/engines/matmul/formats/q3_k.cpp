// GGUF's Q3_K: the top bits of 256 codes around 4, and their low two bits; the low four and the top two bits
// of a scale around 32 for each 16 weights; and a float16 factor.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q3_k {
namespace {

Elements decode(const Run& run) {
  const Value part = run.first >> 4;
  const Value low = run.byte(96 + (part & 7)) >> (part >> 3) * 4 & 15;
  const Value high = run.byte(104 + (part & 3)) >> (part >> 2) * 2 & 3;
  const Value scale = run.half(108) * (convert(low | high << 4, c10::kFloat) - 32);
  return gguf::layered(run, 32, 32, 2).under(gguf::layered(run, 0, 32, 1), 2).linear(scale, scale * -4);
}

[[maybe_unused]] const bool added = add_format({"Q3_K", 256, 110, decode, {{109, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q3_k
