// GGUF's Q5_K: 16 bytes of scales and minima, the top bits of 256 codes, and their low four bits.
#include "engines/matmul/formats/gguf.h"

namespace torch_vk::matmul::q5_k {
namespace {

Elements decode(const Run& run) {
  return gguf::with_scale_and_minimum(run,
                                      gguf::layered(run, 48, 32, 4).under(gguf::layered(run, 16, 32, 1), 4));
}

[[maybe_unused]] const bool added =
    add_format({"Q5_K", 256, 176, decode, {{1, gguf::kSmall}, {3, gguf::kSmall}}});

}  // namespace
}  // namespace torch_vk::matmul::q5_k
