// quanto's int4: a byte holds a code of the matrix's first half, and above it one of the second. Each half is
// a format. A code stands for code * scale - shift, with both for each group.
#include "engines/matmul/formats/format.h"

namespace torch_vk::matmul::quanto {
namespace {

template <int kLowestBit>
Elements decode(const Run& run) {
  return run.bytes(run.first)
      .field(kLowestBit, 4)
      .linear(run.scales[0].load(run.group), -run.scales[1].load(run.group));
}

[[maybe_unused]] const bool added =
    add_format({"quanto_low", 16, 16, decode<0>}) && add_format({"quanto_high", 16, 16, decode<4>});

}  // namespace
}  // namespace torch_vk::matmul::quanto
