// What several of GGUF's formats share.
#pragma once

#include "engines/matmul/formats/format.h"

namespace torch_vk::matmul::gguf {

constexpr uint8_t kSmall = WeightFormat::kSmallHalf;
constexpr std::array<float, 16> kNonlinear{-127, -104, -83, -65, -49, -35, -22, -10,
                                           1,    13,   25,  38,  53,  69,  89,  113};

// Codes of `bits` bits in stretches of `width` bytes. The weights fill a stretch's lowest bits first, then
// its next ones, and then the next stretch.
inline Codes layered(const Run& run, int offset, int width, int bits) {
  const auto [stretch, within] = split_bits(run.first, width * 8 / bits);
  const auto [layer, place] = split_bits(within, width);
  return run.bytes(literal(offset) + stretch * literal(width) + place).field(layer * literal(bits), bits);
}

inline Codes five_bits(const Run& run, int offset) {
  return layered(run, offset + 4, 16, 4)
      .under(Codes::of_bits(run.word(literal(offset)) >> run.first, run.count), 4);
}

// Q4_K and Q5_K start with two float16, and then a scale and a minimum of 6 bits for each 32 weights. Those
// of the second half of the block have their top two bits above those of the first.
inline Elements with_scale_and_minimum(const Run& run, const Codes& codes) {
  const Values header = run.bytes(0, 16).words;
  const Value shift = (run.first >> 5 & 3) * 8;
  const auto six_bits = [&](Value word, Value low_bits) {
    const Value byte = word >> shift;
    return convert(select(run.first < 128, byte & 63, (low_bits >> shift & 15) | (byte >> 2 & 0x30)),
                   c10::kFloat);
  };
  return codes.linear(half_in(header[0], 0) * six_bits(header[1], header[3]),
                      -half_in(header[0], 1) * six_bits(header[2], header[3] >> 4));
}

}  // namespace torch_vk::matmul::gguf
