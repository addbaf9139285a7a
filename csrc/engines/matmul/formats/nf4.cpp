// bitsandbytes' NF4 and FP4: 4-bit codes for a table, the first in a byte's high half, and a scale for each
// group. Nested scales are four tensors: a byte for each group, the table of those, a factor for each 256 of
// them, and an offset.
#include "engines/matmul/formats/format.h"

namespace torch_vk::matmul::nf4 {
namespace {

// Quantiles of the normal distribution (Dettmers and others, 2023).
constexpr std::array<float, 16> kNormal{
    -1,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
    0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1};
constexpr std::array<float, 16> kFloat = [] {
  std::array<float, 16> table{0, 0.0625, 8, 12, 4, 6, 2, 3, 0, -0.0625, -8, -12, -4, -6, -2, -3};
  for (float& it : table) it /= 12;
  return table;
}();

Value scale_of(const Run& run) {
  const Value own = run.scales[0].load(run.group);
  if (run.scales.size() == 1) return own;
  return run.scales[1].load(own) * run.scales[2].load(run.group >> 8) + run.scales[3].load(0);
}

template <const std::array<float, 16>& kTable>
Elements decode(const Run& run) {
  const int swap = run.count == 1 ? 0 : 1;
  return [words = run.nibbles(run.first ^ literal(1 - swap)), scale = scale_of(run), swap](int lane) {
    return look_up(kTable, words[lane / 8] >> literal((lane ^ swap) % 8 * 4) & 15) * scale;
  };
}

[[maybe_unused]] const bool added =
    add_format({"nf4", 16, 8, decode<kNormal>}) && add_format({"fp4", 16, 8, decode<kFloat>});

}  // namespace
}  // namespace torch_vk::matmul::nf4
