// GGUF's Q8_0: a float16 scale, and 32 signed bytes.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q8_0 {
namespace {

Elements decode(const Run& run) {
  const Value signs = convert(0x01010101, c10::kUInt32) << 7;  // flipping them adds 128
  const Value scale = run.half(0);
  Codes codes = run.bytes(2 + run.first);
  for (Value& word : codes.words) word = word ^ signs;
  return codes.linear(scale, scale * -128);
}

[[maybe_unused]] const bool added = add_format({"Q8_0", 32, 34, decode, {{1, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q8_0
