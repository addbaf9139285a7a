// Turns packed weights into numbers, in registers.
#pragma once

#include "engines/matmul/formats/format.h"
#include "engines/matmul/operands/matrices.h"

namespace torch_vk::matmul {

class Decoder {
 public:
  Decoder(Launch& launch, const PackedWeights& weights);

  // `count` elements from `k`, which is a multiple of it. With an `end`, which is such a multiple too, those
  // from there on are zero.
  Elements load(Value line, Value k, int count, Value end = {}) const;

 private:
  const WeightFormat* format_;
  Pointer codes_;
  c10::SmallVector<Pointer, 4> scales_;
  Value line_bytes_, lines_, depth_, group_bits_;
};

}  // namespace torch_vk::matmul
