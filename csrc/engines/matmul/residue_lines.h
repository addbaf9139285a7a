// The factors of an emulated float64 product, as planes of residues. For residues.cpp.
#pragma once

#include "engines/matmul/kernels.h"

namespace torch_vk::matmul {

constexpr int kModuli = 19;  // MODULUS_COUNT in kernels/residues.glsl
// The last plane holds each magnitude's top seven bits, for the guard.
constexpr int kPlanes = kModuli + 1;
constexpr int kGuardBits = 7;
constexpr int kUnitBits = 64;  // of the integer that an element becomes

struct Span {
  int64_t first;
  int64_t count;
};

// The rows of the left factor or the columns of the right one, as real lines along k. A complex product is
// a real one of twice the depth and twice the columns, whose right factor has blocks [re im; -im re].
class Lines {
 public:
  Lines(const Launch& launch, const Product& product, bool right);

  // For each line: its largest exponent, how many elements lose bits, and how many lose most of them.
  const at::Tensor& scales() const { return scales_; }

  // As [batch and plane][line][k].
  at::Tensor split(Span batches, Span lines, Span depth, ScalarType dtype) const;

 private:
  Value element(Value batch, Value line, Value k) const;
  void measure() const;

  Launch launch_;
  const Product& product_;
  bool right_;
  int64_t parts_;
  int64_t count_;
  at::Tensor scales_;
};

}  // namespace torch_vk::matmul
