// GGUF's MXFP4: an 8-bit exponent, and 32 floats of 4 bits.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::mxfp4 {
namespace {

constexpr std::array<float, 16> kDoubled{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

Elements decode(const Run& run) {
  constexpr int kFractionBits = 23;
  const Value exponent = run.byte(0);
  const Value half_scale = float_from_bits(
      select(exponent < 2, (1 << (kFractionBits - 2)) << (exponent & 1), (exponent - 1) << kFractionBits));
  return gguf::layered(run, 1, 16, 4).looked_up(kDoubled, half_scale);
}

[[maybe_unused]] const bool added = add_format({"MXFP4", 32, 17, decode, {{0, 127}}});

}  // namespace
}  // namespace torch_vk::matmul::mxfp4
