// GGUF's Q4_K: 16 bytes of scales and minima, and 256 codes of 4 bits.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q4_k {
namespace {

Elements decode(const Run& run) { return gguf::with_scale_and_minimum(run, gguf::layered(run, 16, 32, 4)); }

[[maybe_unused]] const bool added =
    add_format({"Q4_K", 256, 144, decode, {{1, gguf::kSmall}, {3, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q4_k
