// Reducing each segment of a dim, in parallel however long it is.
#include "ops/index/segments.h"

#include <ATen/native/ReductionType.h>
#include <c10/util/accumulate.h>

#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/sort.h"
#include "engines/rowwise/runs.h"

void torch_vk::check_offsets(const char* name, const at::Tensor& offsets, int64_t length, Covers covers) {
  Map map(name, offsets);
  const Array row = map.reads(offsets, -1);
  const Value position = map.coordinate(-1);
  const Value end = map.index(length);
  map.specialize(covers);
  map.run([&] {
    const Value offset = row.load(position);
    fault_unless(offset >= 0 && offset >= row.load(maximum(position - 1, 0)),
                 "offsets must not be negative or fall, and lengths must not be negative");
    fault_unless(offset <= end, "the offsets or lengths reach past the end of the input");
    if (covers == Covers::kTheStart) fault_unless(position > 0 || offset == 0, "offsets[0] has to be 0");
    if (covers == Covers::kTheEnd)
      fault_unless(position < row.size(0) - 1 || offset == end,
                   "the lengths must sum to the size of the axis");
  });
}

at::Tensor torch_vk::segment_of_each(const char* name, const at::Tensor& offsets, int64_t length,
                                     int64_t segments) {
  c10::DimVector shape(offsets.sizes());
  shape.back() = length;
  at::Tensor out = new_tensor(shape, offsets.scalar_type(), offsets.device());
  Map map(name, out);
  const Array row = map.reads(offsets, -1);
  const Value position = map.coordinate(-1);
  const Value count = map.index(segments);
  const Output y = map.output(out);
  map.run(
      [&] {
        const Value segment = bisect(0, row.size(0), [&](Value i) { return row.load(i) <= position; }) - 1;
        y.store(select(segment < count, segment, -1));
      },
      bisection_steps(offsets.size(-1)));
  return out;
}

namespace torch_vk::segments_ops {
namespace {

using at::Tensor;
using at::native::ReductionType;
using Initial = std::optional<c10::Scalar>;
using Optional = std::optional<Tensor>;

constexpr auto kName = "segment_reduce";

// Tensors are handled as [dims before the axis, axis, dims after it].
class Segments {
 public:
  Segments(const Tensor& data, const Optional& lengths, const Optional& offsets, int64_t axis, bool whole)
      : axis_(c10::maybe_wrap_dim(axis, data.dim())) {
    const bool by_offsets = offsets && offsets->defined();
    TORCH_CHECK(by_offsets || (lengths && lengths->defined()), kName,
                "(): Either lengths or offsets must be defined.");
    const Tensor& given = by_offsets ? offsets.value() : lengths.value();
    check_dtype(kName, data.scalar_type(), kFloats);
    check_dtype(kName, given.scalar_type(), kIntegers);
    TORCH_CHECK(data.dim() > 0 && axis_ == given.dim() - 1, kName,
                "(): Expected axis to be the last dimension of lengths or offsets but got ", axis, ".");
    TORCH_CHECK(given.sizes().slice(0, axis_) == data.sizes().slice(0, axis_) &&
                    given.size(-1) >= (by_offsets ? 1 : 0),
                kName, "(): lengths or offsets of shape ", given.sizes(), " do not fit data of shape ",
                data.sizes());
    const Tensor bounds = by_offsets ? given : at::constant_pad_nd(given.cumsum(-1), {1, 0});
    offsets_ = folded(bounds).squeeze(2);
    check_offsets(kName, offsets_, data.size(axis_),
                  whole && !by_offsets ? Covers::kTheEnd : Covers::kAnyPart);
    owners_ = segment_of_each(kName, offsets_, data.size(axis_), count()).unsqueeze(2);
  }

  int64_t count() const { return offsets_.size(1) - 1; }
  Tensor lengths() const { return offsets_.diff().unsqueeze(2); }

  Tensor folded(const Tensor& tensor) const {
    const c10::IntArrayRef sizes = tensor.sizes();
    return tensor.reshape({c10::multiply_integers(sizes.slice(0, axis_)), sizes[axis_],
                           c10::multiply_integers(sizes.slice(axis_ + 1))});
  }

  Tensor unfolded(const Tensor& tensor, const Tensor& like) const {
    c10::DimVector shape(like.sizes());
    shape[axis_] = tensor.size(1);
    return at::_unsafe_view(tensor.contiguous(), shape);
  }

  // Half types give float32.
  Tensor fold(const Tensor& values, Fold::Binary combine, const c10::Scalar& initial) const {
    const ScalarType type = compute_type(values.scalar_type());
    Tensor out = at::full({values.size(0), count(), values.size(2)}, initial, values.options().dtype(type));
    Runs runs(kName, values.sizes(), 1, owners_);
    const Value x = runs.input(values);
    const Array line = runs.writes(out, 1);
    runs.specialize(combine);
    runs.run_each(
        Fold::by_run(owners_.scalar_type(), type, combine), [&] { return Values{x}; },
        [&](const Values& run) { line.store(runs.place(), combine(line.load(runs.place()), run[1])); });
    return out;
  }

  // Gives each element its segment's value.
  Tensor spread(const Tensor& per_segment) const {
    return per_segment.gather(1, owners_.clamp_min(0).expand({-1, -1, per_segment.size(2)}));
  }

  // For each element, how many others in its segment are marked.
  Tensor others(const Tensor& marks) const {
    const Tensor ones = marks.to(c10::kLong);
    return spread(fold(ones, plus, 0)) - ones;
  }

  Tensor zero_outside(const Tensor& per_element) const { return at::where(owners_ >= 0, per_element, 0); }

 private:
  int64_t axis_;
  Tensor offsets_;
  Tensor owners_;
};

Tensor reduce_segments(const Segments& segments, const Tensor& data, ReductionType reduction,
                       const Initial& initial) {
  if (reduction == ReductionType::MAX) return segments.fold(data, maximum, initial.value_or(-kInfinity));
  if (reduction == ReductionType::MIN) return segments.fold(data, minimum, initial.value_or(kInfinity));
  if (reduction == ReductionType::PROD) return segments.fold(data, times, initial.value_or(1));
  Tensor sums = segments.fold(data, plus, initial.value_or(0));
  if (reduction == ReductionType::SUM) return sums;
  // The mean of nothing is the initial value, or else NaN.
  return sums / segments.lengths().clamp_min(initial ? 1 : 0);
}

Tensor segment_reduce(const Tensor& data, std::string_view reduction, const Optional& lengths,
                      const Optional& indices, const Optional& offsets, int64_t axis, bool unsafe,
                      const Initial& initial) {
  TORCH_CHECK(!indices || !indices->defined(), kName, "(): indices based reduction is not supported yet.");
  const Segments segments(data, lengths, offsets, axis, /*whole=*/!unsafe);
  const Tensor out =
      reduce_segments(segments, segments.folded(data), at::native::get_reduction_enum(reduction), initial);
  return segments.unfolded(out, data).to(data.scalar_type());
}

// The product of the others in each element's segment. Zero and NaN cannot be divided out of `product`.
Tensor product_of_others(const Segments& segments, const Tensor& x, const Tensor& product,
                         const Initial& initial) {
  const Tensor zeros = x == 0;
  const Tensor nans = x.isnan();
  const Tensor special = zeros | nans;
  const Tensor ordinary =
      segments.spread(segments.fold(x.masked_fill(special, 1), times, initial.value_or(1)));
  const Tensor rest = (ordinary * (segments.others(zeros) == 0)).masked_fill(segments.others(nans) > 0, kNaN);
  return at::where(special, rest, product / x);
}

Tensor segment_reduce_backward(const Tensor& grad, const Tensor& output, const Tensor& data,
                               std::string_view name, const Optional& lengths, const Optional& offsets,
                               int64_t axis, const Initial& initial) {
  const ReductionType reduction = at::native::get_reduction_enum(name);
  const Segments segments(data, lengths, offsets, axis, /*whole=*/false);
  if (grad.numel() == 0) return at::zeros_like(data);
  const Tensor x = segments.folded(data);
  Tensor share = segments.spread(segments.folded(grad));
  if (reduction == ReductionType::MEAN) {
    share = share / segments.spread(segments.lengths());
  } else if (reduction == ReductionType::PROD) {
    share = share * product_of_others(segments, x, segments.spread(segments.folded(output)), initial);
  } else if (reduction != ReductionType::SUM) {
    const Tensor wins = x.isnan() | (x == segments.spread(segments.folded(output)));
    // The CPU divides only a positive gradient among ties.
    share = at::where(wins, at::where(share > 0, share / (segments.others(wins) + 1), share), 0);
  }
  return segments.unfolded(segments.zero_outside(share), data).to(data.scalar_type());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("segment_reduce", segment_reduce);
  m.impl("_segment_reduce_backward", segment_reduce_backward);
}

}  // namespace torch_vk::segments_ops
