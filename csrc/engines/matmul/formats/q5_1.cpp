// GGUF's Q5_1: a float16 scale and minimum, the top bits of 32 codes, and their low four bits.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q5_1 {
namespace {

Elements decode(const Run& run) {
  const Value header = run.word(0);
  return gguf::five_bits(run, 4).linear(half_in(header, 0), half_in(header, 1));
}

[[maybe_unused]] const bool added =
    add_format({"Q5_1", 32, 24, decode, {{1, gguf::kSmall}, {3, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q5_1
