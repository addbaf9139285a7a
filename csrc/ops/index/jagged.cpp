// Between a jagged nested tensor's values and its padded form. PyTorch composes its other operators from
// these.
#include <ATen/Dispatch_v2.h>
#include <c10/util/accumulate.h>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "ops/index/segments.h"

namespace torch_vk::jagged_ops {
namespace {

using at::Tensor;

const Tensor& only_offsets(const char* name, at::TensorList offsets) {
  TORCH_CHECK(offsets.size() == 1 && offsets[0].dim() == 1 && offsets[0].numel() > 0, name,
              ": only a single jagged dim is supported, with offsets that are 1D and not empty");
  return offsets[0];
}

// Reductions pad integers with infinity, or with an extreme that a double holds only nearly.
c10::Scalar padding_for(ScalarType dtype, double padding) {
  if (!c10::isIntegralType(dtype, /*includeBool=*/true) || std::abs(padding) < 0x1p63) return padding;
  return AT_DISPATCH_V2(dtype, "vk", AT_WRAP([&] {
                          using Limits = std::numeric_limits<scalar_t>;
                          return c10::Scalar(padding > 0 ? Limits::max() : Limits::min());
                        }),
                        AT_EXPAND(AT_INTEGRAL_TYPES_V2), c10::kBool);
}

Tensor to_padded(const Tensor& values, at::TensorList all_offsets, c10::IntArrayRef lengths, double padding) {
  constexpr auto kName = "jagged_to_padded_dense";
  const Tensor& offsets = only_offsets(kName, all_offsets);
  TORCH_CHECK(lengths.size() == 1 && values.dim() > 0, kName,
              ": expected one length, and values that have dims");
  check_offsets(kName, offsets, values.size(0), Covers::kAnyPart);
  c10::DimVector sizes{offsets.size(0) - 1, lengths[0]};
  sizes.append(values.sizes().begin() + 1, values.sizes().end());
  Tensor out = values.new_empty(sizes);
  const int64_t width = c10::multiply_integers(values.sizes().slice(1));
  const Tensor rows = out.view({sizes[0], sizes[1], width});
  Map map(kName, rows);
  const Array source = map.reads(values.reshape({1, values.size(0), width}), 1);
  const Value begin = map.input(offsets.slice(0, 0, -1).view({-1, 1, 1}));
  const Value end = map.input(offsets.slice(0, 1).view({-1, 1, 1}));
  const Value position = map.coordinate(1);
  const Value blank = map.cast_scalar(padding_for(out.scalar_type(), padding), out.scalar_type());
  const Output y = map.output(rows);
  map.run([&] {
    const Value row = begin + position;
    y.store(value_if(row < end && is_within(row, source.size(0)), [&] { return source.load(row); }, blank));
  });
  return out;
}

Tensor from_padded(const Tensor& padded, at::TensorList all_offsets, std::optional<int64_t> total) {
  constexpr auto kName = "padded_dense_to_jagged";
  const Tensor& offsets = only_offsets(kName, all_offsets);
  TORCH_CHECK(padded.dim() >= 2 && padded.size(0) == offsets.size(0) - 1, kName,
              ": the offsets do not fit a padded tensor of shape ", padded.sizes());
  c10::DimVector sizes(padded.sizes().slice(1));
  sizes[0] = total ? *total : offsets[-1].item<int64_t>();
  check_offsets(kName, offsets, sizes[0], Covers::kTheEnd);
  Tensor out = padded.new_empty(sizes);
  const int64_t width = c10::multiply_integers(padded.sizes().slice(2));
  const Tensor rows = out.view({sizes[0], width});
  Map map(kName, rows);
  const Array source = map.reads(padded.reshape({padded.size(0), padded.size(1), width}));
  const Array starts = map.reads(offsets);
  const Value segment = map.input(segment_of_each(kName, offsets, sizes[0], padded.size(0)).unsqueeze(1));
  const Value row = map.coordinate(0);
  const Value column = map.coordinate(1);
  const Output y = map.output(rows);
  map.run([&] {
    const auto element = [&] {
      return source.load({segment, check_index(row - starts.load(segment), source.size(1)).index, column});
    };
    y.store(value_if(segment >= 0, element, 0));
  });
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_jagged_to_padded_dense_forward", to_padded);
  m.impl("_padded_dense_to_jagged_forward", from_padded);
}

}  // namespace torch_vk::jagged_ops
