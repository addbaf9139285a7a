// GGUF's IQ4_NL: a float16 scale, and 32 codes of 4 bits for a table.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::iq4_nl {
namespace {

Elements decode(const Run& run) {
  return gguf::layered(run, 2, 16, 4).looked_up(gguf::kNonlinear, run.half(0));
}

[[maybe_unused]] const bool added = add_format({"IQ4_NL", 32, 18, decode, {{1, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::iq4_nl
