// Distances between all pairs of rows, without storing their differences.
#include <ATen/ExpandUtils.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::distance_ops {
namespace {

// A p-norm within a kernel.
class Norm {
 public:
  Norm(Launch& launch, double p, ScalarType dtype)
      : kind_(launch.specialize(p == 0          ? kCount
                                : p == 1        ? kSum
                                : p == 2        ? kEuclidean
                                : std::isinf(p) ? kGreatest
                                                : kAny)),
        dtype_(dtype),
        p_(launch.scalar(p, compute_type(dtype))) {
    check_dtype(launch.name(), dtype, kFloats);
    TORCH_CHECK(p >= 0, launch.name(), " only supports non-negative p values");
  }

  Fold fold() const { return kind_ == kGreatest ? Fold(dtype_, maximum) : Fold::sum(dtype_); }

  Value term(Value difference) const {
    const Value size = abs(difference);
    if (kind_ == kCount) return minimum(ceil(size), 1);
    return kind_ == kEuclidean ? square(size) : kind_ == kAny ? pow(size, p_) : size;
  }

  Value root(Value total) const {
    return kind_ == kEuclidean ? sqrt(total) : kind_ == kAny ? pow(total, 1 / p_) : total;
  }

  // Of a distance, by one of its differences. It is 0 where there is none.
  Value slope(Value difference, Value distance) const {
    if (kind_ == kCount) return 0;
    if (kind_ == kEuclidean) return select(distance == 0, 0, difference / distance);
    const Value sign = select(difference > 0, 1, select(difference < 0, -1, 0));
    if (kind_ == kSum) return sign;
    if (kind_ == kGreatest) return select(abs(difference) == distance, sign, 0);
    return select(distance == 0 || difference == 0, 0, sign * pow(abs(difference) / distance, p_ - 1));
  }

 private:
  enum Kind : uint8_t { kCount, kSum, kEuclidean, kGreatest, kAny };

  Kind kind_;
  ScalarType dtype_;
  Value p_;
};

// All kernels go over (batch..., left row, right row, feature).
struct Pairs : Reduce {
  static constexpr int64_t kOverFeatures = -1;
  static constexpr int64_t kOverRightRows = -2;

  Pairs(const char* name, const at::Tensor& left, const at::Tensor& right, double p, int64_t along)
      : Reduce(name, left.device(), shape_of(name, left, right),
               dim_set(along, std::max(left.dim(), right.dim()) + 1)),
        norm(*this, p, left.scalar_type()),
        a(input(left.unsqueeze(-2))),
        b(input(right.unsqueeze(-3))) {}

  static c10::DimVector shape_of(const char* name, const at::Tensor& left, const at::Tensor& right) {
    TORCH_CHECK(left.dim() >= 2 && right.dim() >= 2 && left.size(-1) == right.size(-1), name,
                ": expected matrices with the same number of columns, but got ", left.sizes(), " and ",
                right.sizes());
    TORCH_CHECK(left.dtype() == right.dtype(), name, ": expected one dtype, but got ", left.scalar_type(),
                " and ", right.scalar_type());
    return at::infer_size_dimvector(left.unsqueeze(-2).sizes(), right.unsqueeze(-3).sizes());
  }

  // For a result with one element for each row of the reduction.
  at::Tensor fresh(int64_t along, ScalarType dtype) const {
    c10::DimVector sizes(shape_);
    sizes.erase(sizes.end() + along);
    return new_tensor(sizes, dtype, device());
  }

  Norm norm;
  Value a;
  Value b;
};

at::Tensor cdist(const at::Tensor& left, const at::Tensor& right, double p, std::optional<int64_t> /*mode*/) {
  Pairs pairs("cdist", left, right, p, Pairs::kOverFeatures);
  at::Tensor out = pairs.fresh(Pairs::kOverFeatures, left.scalar_type());
  const Output y = pairs.output(pairs.kept(out));
  pairs.run(
      pairs.norm.fold(), [&] { return Values{pairs.norm.term(pairs.a - pairs.b)}; },
      [&](const Values& total) { y.store(pairs.norm.root(total[0])); });
  return out;
}

at::Tensor cdist_backward(const at::Tensor& grad, const at::Tensor& left, const at::Tensor& right, double p,
                          const at::Tensor& distances) {
  Pairs pairs("cdist_backward", left, right, p, Pairs::kOverRightRows);
  at::Tensor out = pairs.fresh(Pairs::kOverRightRows, left.scalar_type());
  const Value dy = pairs.input(grad.unsqueeze(-1));
  const Value y = pairs.input(distances.unsqueeze(-1));
  const Output dx = pairs.output(pairs.kept(out));
  pairs.run(
      Fold::sum(out.scalar_type()), [&] { return Values{dy * pairs.norm.slope(pairs.a - pairs.b, y)}; },
      [&](const Values& sum) { dx.store(sum[0]); });
  return out;
}

// pdist lists the pairs above the diagonal, row by row.
struct Triangle {
  Triangle(Pairs& pairs, const at::Tensor& points)
      : row(pairs.coordinate(0)), column(pairs.coordinate(1)), size(pairs.index(points.size(0))) {
    pairs.will_reach(2 * points.size(0) * points.size(0));
  }

  Value place() const {
    const Value upper = minimum(row, column);
    return (upper * (2 * size - upper - 3) >> 1) + maximum(row, column) - 1;
  }

  Value row;
  Value column;
  Value size;
};

int64_t count_pairs(const at::Tensor& points) {
  TORCH_CHECK(points.dim() == 2, "pdist only supports 2D tensors, got: ", points.dim(), "D");
  return points.size(0) * (points.size(0) - 1) / 2;
}

at::Tensor pdist(const at::Tensor& self, double p) {
  at::Tensor out = new_tensor(count_pairs(self), self.scalar_type(), self.device());
  Pairs pairs("pdist", self, self, p, Pairs::kOverFeatures);
  const Triangle pair(pairs, self);
  const Array y = pairs.writes(out);
  pairs.run(
      pairs.norm.fold(), [&] { return Values{pairs.norm.term(pairs.a - pairs.b)}; },
      [&](const Values& total) {
        when(pair.row < pair.column, [&] { y.store(pair.place(), pairs.norm.root(total[0])); });
      });
  return out;
}

at::Tensor pdist_backward(const at::Tensor& grad, const at::Tensor& self, double p,
                          const at::Tensor& distances) {
  TORCH_CHECK(grad.sizes() == distances.sizes() && grad.sizes().equals(count_pairs(self)),
              "pdist_backward: expected a gradient and a distance for each pair of rows");
  Pairs pairs("pdist_backward", self, self, p, Pairs::kOverRightRows);
  at::Tensor out = pairs.fresh(Pairs::kOverRightRows, self.scalar_type());
  const Triangle pair(pairs, self);
  const Array dy = pairs.reads(grad);
  const Array y = pairs.reads(distances);
  const Output dx = pairs.output(pairs.kept(out));
  const auto share = [&] {
    const Value place = pair.place();
    return dy.load(place) * pairs.norm.slope(pairs.a - pairs.b, y.load(place));
  };
  pairs.run(
      Fold::sum(out.scalar_type()), [&] { return Values{value_if(pair.row != pair.column, share, 0)}; },
      [&](const Values& sum) { dx.store(sum[0]); });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_cdist_forward", cdist);
  m.impl("_cdist_backward", cdist_backward);
  m.impl("_pdist_forward", pdist);
  m.impl("_pdist_backward", pdist_backward);
}

}  // namespace torch_vk::distance_ops
