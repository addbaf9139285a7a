// Turns a factor's 4-bit codes into numbers, in registers.
#pragma once

#include "engines/matmul/matrices.h"
#include "launch/launch.h"

namespace torch_vk::matmul {

// Neighbouring elements that have been loaded, by their place among them.
using Elements = std::function<Value(int lane)>;

class Decoder {
 public:
  static constexpr int kCodesInWord = 8;

  Decoder(Launch& launch, const Matrices& factor);

  // The elements from `k` to the end of its word. With an `end`, which is a multiple of a word's codes, those
  // from there on are zero.
  Elements load(Value line, Value k, Value end = {}) const;

 private:
  Array words_;
  Array scales_and_zeros_;
  Value group_bits_;
};

}  // namespace torch_vk::matmul
