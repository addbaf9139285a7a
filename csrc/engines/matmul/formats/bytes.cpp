// int8, uint8 or float8 numbers, each times its line's scale, and rounded to the scale's dtype.
#include "engines/matmul/formats/format.h"

namespace torch_vk::matmul::bytes {
namespace {

Elements decode(const Run& run) {
  const Pointer& scales = run.scales[0];
  return [numbers = run.load(run.first, run.count), scale = scales.load(run.line), dtype = scales.dtype()](
             int lane) { return cast(convert(numbers[literal(lane)], scale.type()) * scale, dtype); };
}

[[maybe_unused]] const bool added = add_format({"bytes", 8, 8, decode});

}  // namespace
}  // namespace torch_vk::matmul::bytes
