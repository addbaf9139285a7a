// GGUF's Q2_K: a 4-bit scale and minimum for each 16 weights, 256 codes of 2 bits, and a float16 factor
// for the scales and one for the minima.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q2_k {
namespace {

Elements decode(const Run& run) {
  const Value own = run.byte(run.first >> 4);
  const Value factors = run.word(80);
  return gguf::layered(run, 16, 32, 2)
      .linear(half_in(factors, 0) * convert(own & 15, c10::kFloat),
              -half_in(factors, 1) * convert(own >> 4, c10::kFloat));
}

[[maybe_unused]] const bool added =
    add_format({"Q2_K", 256, 84, decode, {{81, gguf::kSmall}, {83, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q2_k
