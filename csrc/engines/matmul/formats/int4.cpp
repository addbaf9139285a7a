// PyTorch's packed int4: signed codes, the first in a word's lowest bits. Each stands for code * scale +
// zero. The scales and zeros are one tensor of (group, line, 2), aligned in pairs.
#include "engines/matmul/formats/format.h"

namespace torch_vk::matmul::int4 {
namespace {

Elements decode(const Run& run) {
  const Pointer& pairs = run.scales[0];
  const Pack pair(pairs);
  pair.assign(pairs.load_raw((run.group_in_line * run.lines + run.line) * 2, 2));
  return [words = run.nibbles(run.first), scale = pair[0], zero = pair[1]](int lane) {
    const Value code = convert(words[lane / 8] << literal(28 - lane % 8 * 4), c10::kInt) >> 28;
    return multiply_add(convert(code, scale.type()), scale, zero);
  };
}

[[maybe_unused]] const bool added = add_format({"int4", 16, 8, decode});

}  // namespace
}  // namespace torch_vk::matmul::int4
