// GGUF's Q4_1: a float16 scale and minimum, and 32 codes of 4 bits.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q4_1 {
namespace {

Elements decode(const Run& run) {
  const Value header = run.word(0);
  return gguf::layered(run, 4, 16, 4).linear(half_in(header, 0), half_in(header, 1));
}

[[maybe_unused]] const bool added =
    add_format({"Q4_1", 32, 20, decode, {{1, gguf::kSmall}, {3, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q4_1
