// Merges, for each element of a tensor, the terms in a box of its own. Boxes may be of any size.
#pragma once

#include <functional>

#include "engines/rowwise/reduce.h"

namespace torch_vk {

using Coordinates = c10::ArrayRef<Value>;

Values join(Coordinates first, Coordinates second);

// Whether dim 1 is the one that runs along memory.
bool has_channels_last(const at::Tensor& tensor);

// Turns a position into coordinates, in row-major order, except that one dim may be made the fastest.
class Unravel {
 public:
  Unravel(Launch& launch, c10::IntArrayRef sizes, std::optional<size_t> fastest = std::nullopt);
  Values operator()(Value position) const;

 private:
  c10::DimVector order_;  // fastest first
  c10::SmallVector<Divisor, 4> divisors_;
};

struct Range {
  Value begin;
  Value end;
  Value step = 1;
};

using Box = c10::SmallVector<Range, 4>;

// All coordinates from 0 up to these sizes.
Box whole(Coordinates sizes);
void for_each_in(c10::ArrayRef<Range> box, c10::function_ref<void(Coordinates)> body);

// What a formula gives for one element. The functions outlive it, so they capture its locals by value.
struct Sum {
  Box box;
  std::function<Value(Coordinates)> term;
  std::function<void(Value)> finish;
};

struct Merge {
  Box box;
  Values neutral;
  std::function<Values(Coordinates)> term;
  std::function<void(const Values&)> finish;
};

class Stencil : public Reduce {
 public:
  // No box has more steps along an axis than `extents` says.
  Stencil(const char* name, const at::Tensor& like, c10::IntArrayRef extents);

  void sum(ScalarType dtype, Keyed<Sum(Coordinates)> formula);
  void merge(const Fold& fold, Keyed<Merge(Coordinates)> formula);

 private:
  bool shares_boxes() const;
  void one_thread_each(const Fold& fold, c10::function_ref<Merge(Coordinates)> formula);
  void many_threads_each(const Fold& fold, c10::function_ref<Merge(Coordinates)> formula);

  c10::DimVector extents_;
  Unravel element_;
};

}  // namespace torch_vk
