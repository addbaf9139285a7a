// Turns a factor's 4-bit codes, or its bytes, into numbers, in registers.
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

  // The elements from `k` to the next multiple of kCodesInWord. With an `end`, which is such a multiple,
  // those from there on are zero.
  Elements load(Value line, Value k, Value end = {}) const;

 private:
  Elements load_nibbles(Value line, Value k, Value present) const;
  Elements load_bytes(Value line, Value k, Value present) const;

  bool has_bytes_;
  Array codes_;
  Array scales_;
  Value group_bits_;
};

}  // namespace torch_vk::matmul
