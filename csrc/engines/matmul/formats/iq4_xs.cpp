// GGUF's IQ4_XS: a float16 factor; the top two and the low four bits of a scale around 32 for each 32
// weights; and 256 codes of 4 bits for a table.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::iq4_xs {
namespace {

Elements decode(const Run& run) {
  const Values header = run.bytes(0, 8).words;
  const Value part = run.first >> 5;
  const Value own = (header[1] >> part * 4 & 15) | (header[0] >> (16 + part * 2) & 3) << 4;
  return gguf::layered(run, 8, 16, 4)
      .looked_up(gguf::kNonlinear, half_in(header[0], 0) * (convert(own, c10::kFloat) - 32));
}

[[maybe_unused]] const bool added = add_format({"IQ4_XS", 256, 136, decode, {{1, 0x10}}});

}  // namespace
}  // namespace torch_vk::matmul::iq4_xs
