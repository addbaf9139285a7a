// GGUF's Q6_K: the low four and the top two bits of 256 codes around 32, a signed byte that scales each 16
// weights, and a float16 factor.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q6_k {
namespace {

Elements decode(const Run& run) {
  const Value scale = run.half(208) * (convert(run.byte(192 + (run.first >> 4)) ^ 0x80, c10::kFloat) - 128);
  return gguf::layered(run, 0, 64, 4).under(gguf::layered(run, 128, 32, 2), 4).linear(scale, scale * -32);
}

[[maybe_unused]] const bool added = add_format({"Q6_K", 256, 210, decode, {{209, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q6_k
