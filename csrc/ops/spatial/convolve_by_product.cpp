// A convolution's tensors seen as matrices, in whatever layout they have. Patches are never stored.
#include <ATen/div_rtn.h>
#include <c10/util/accumulate.h>

#include <numeric>

#include "engines/matmul/matmul.h"
#include "ops/spatial/convolve.h"
#include "tune/heuristics.h"

namespace torch_vk::spatial {
namespace {

// One of `groups` groups of the channels in a dim, and a channel within it.
IndexDims group_dim(const at::Tensor& tensor, int64_t dim, int64_t groups) {
  return {{groups, tensor.size(dim) / groups * tensor.stride(dim)}};
}

IndexDim channel_dim(const at::Tensor& tensor, int64_t dim, int64_t groups) {
  return {tensor.size(dim) / groups, tensor.stride(dim)};
}

IndexDims spatial_dims(const at::Tensor& tensor) {
  IndexDims digits;
  for (int64_t dim = 2; dim < tensor.dim(); ++dim) digits.push_back({tensor.size(dim), tensor.stride(dim)});
  return digits;
}

IndexDims with_dim(IndexDims digits, const IndexDim& added, bool fastest) {
  digits.insert(fastest ? digits.end() : digits.begin(), added);
  return digits;
}

IndexDim sample_dim(const at::Tensor& tensor) { return {tensor.size(0), tensor.stride(0)}; }

// [group][channel and tap][sample and window]. Channels and taps are ordered as the image's memory is.
Matrices patches_of(const Convolution& it) {
  Matrices patches(it.image, group_dim(it.image, 1, it.groups), {}, {sample_dim(it.image)});
  for (size_t axis = 0; axis < it.windows.size(); ++axis) {
    const Window& window = it.windows[axis];
    const int64_t stride = it.image.strides()[axis + 2];
    patches.rows.push_back({window.taps, window.dilation * stride, static_cast<int>(axis), window.dilation});
    patches.columns.push_back(
        {it.response.sizes()[axis + 2], window.stride * stride, static_cast<int>(axis), window.stride});
    patches.axes.push_back({-window.padding, it.image.sizes()[axis + 2]});
    patches.origin -= window.padding * stride;
  }
  patches.rows = with_dim(patches.rows, channel_dim(it.image, 1, it.groups), has_channels_last(it.image));
  return patches;
}

// [group][output][channel and tap]
Matrices filters_of(const Convolution& it) {
  return {it.filters,
          group_dim(it.filters, 0, it.groups),
          {channel_dim(it.filters, 0, it.groups)},
          with_dim(spatial_dims(it.filters), channel_dim(it.filters, 1, 1), has_channels_last(it.image))};
}

// [group][output][sample and window]
Matrices response_of(const Convolution& it) {
  return {it.response,
          group_dim(it.response, 1, it.groups),
          {channel_dim(it.response, 1, it.groups)},
          with_dim(spatial_dims(it.response), sample_dim(it.response), false)};
}

// The result's rows are the channels of a group, and each group has `phases` batches.
void multiply_with_bias(const Convolution& it, const Matrices& left, const Matrices& right,
                        const Matrices& result) {
  Matmul matmul("convolution", it.image.device(), it.image.scalar_type());
  if (!it.bias.defined()) return matmul.run(left, right, result);
  const Array bias = matmul.reads(it.bias);
  const Divisor phases = matmul.divisor(count_of(result.batch) / it.groups);
  const Value channels = matmul.index(count_of(result.rows));
  matmul.run(left, right, result, [&](Value batch, Value row, Value /*column*/, Value sum) {
    return sum + bias.load(phases.divmod(batch).first * channels + row);
  });
}

// With a stride, an element meets only every period-th tap. Elements whose first tap is the same form a
// phase, and each phase is a product of its own, so no zeros are multiplied. Along one axis, tap `phase + j *
// period` of window `q - j * hop` lies on the element `q * stride + phase * dilation - padding`.
struct Phases {
  int64_t first, count;
  int64_t taps;  // that each of them meets
};

int64_t period_of(const Window& window) { return window.stride / std::gcd(window.stride, window.dilation); }

void image_in_phases(const Convolution& it, c10::ArrayRef<Phases> phases) {
  Matrices filters(it.filters, group_dim(it.filters, 0, it.groups), {channel_dim(it.filters, 1, 1)}, {});
  Matrices echoes(it.response, group_dim(it.response, 1, it.groups), {}, {sample_dim(it.response)});
  Matrices image(it.image, group_dim(it.image, 1, it.groups), {channel_dim(it.image, 1, it.groups)},
                 {sample_dim(it.image)});
  for (int axis = 0; std::cmp_less(axis, phases.size()); ++axis) {
    const Window& window = it.windows[axis];
    const Phases& own = phases[axis];
    const int64_t period = period_of(window);
    const int64_t hop = period * window.dilation / window.stride;
    const int64_t size = it.image.size(axis + 2);
    const int64_t lowest = own.first * window.dilation - window.padding;
    const int64_t first_q = -div_rtn(lowest + (own.count - 1) * window.dilation, window.stride);
    const int64_t count = std::max<int64_t>(div_rtn(size - 1 - lowest, window.stride) - first_q + 1, 0);

    const int64_t tap_stride = it.filters.stride(axis + 2);
    filters.batch.push_back({own.count, tap_stride});
    filters.columns.push_back({own.taps, period * tap_stride});
    filters.origin += own.first * tap_stride;

    const int64_t window_stride = it.response.stride(axis + 2);
    echoes.batch.push_back({own.count, 0});
    echoes.rows.push_back({own.taps, -hop * window_stride, axis, -hop});
    echoes.columns.push_back({count, window_stride, axis, 1});
    echoes.axes.push_back({first_q, it.response.size(axis + 2)});
    echoes.origin += first_q * window_stride;

    const int64_t stride = it.image.stride(axis + 2);
    image.batch.push_back({own.count, window.dilation * stride, axis, window.dilation});
    image.columns.push_back({count, window.stride * stride, axis, window.stride});
    image.axes.push_back({first_q * window.stride + lowest, size});
    image.origin += image.axes.back().start * stride;
  }
  filters.columns =
      with_dim(filters.columns, channel_dim(it.filters, 0, it.groups), has_channels_last(it.response));
  echoes.rows = with_dim(echoes.rows, channel_dim(it.response, 1, it.groups), has_channels_last(it.response));
  multiply_with_bias(it, filters, echoes, image);
}

// Along each axis, the first phases may meet one tap more than the others.
void each_kind_of_phase(const Convolution& it, c10::SmallVector<Phases, 3> chosen) {
  if (chosen.size() == it.windows.size()) return image_in_phases(it, chosen);
  const Window& window = it.windows[chosen.size()];
  const int64_t period = period_of(window);
  const int64_t longer = window.taps % period;
  chosen.emplace_back();
  for (const Phases kind :
       {Phases{0, longer, window.taps / period + 1}, Phases{longer, period - longer, window.taps / period}}) {
    chosen.back() = kind;
    if (kind.count > 0 && kind.taps > 0) each_kind_of_phase(it, chosen);
  }
}

void image_by_product(const Convolution& it) {
  const auto skips_elements = [](const Window& window) {
    return std::min(period_of(window), window.taps) < window.stride;
  };
  if (std::ranges::any_of(it.windows, skips_elements)) {
    it.bias.defined() ? it.image.movedim(1, -1).copy_(it.bias) : it.image.zero_();
  }
  each_kind_of_phase(it, {});
}

constexpr int64_t kHalvesInPack = 8;

at::Tensor with_channels_last(const at::Tensor& tensor) {
  return tensor.movedim(1, -1).contiguous().movedim(-1, 1);
}

// Across channels, a patch is gathered one element at a time. In half precision that takes so much of a
// product's time that it pays to copy a factor first, if many results use each of its elements.
Convolution in_fast_layouts(Convolution it, Unknown unknown) {
  const Launch launch("convolution", it.image.device());
  if (!launch.plans_for_gpu() || !c10::isReducedFloatingType(it.image.scalar_type())) return it;
  const int64_t taps = c10::multiply_integers(it.taps());
  const auto is_plain = [](const Window& window) {
    return window.taps == 1 && window.stride == 1 && window.padding == 0;
  };
  const bool pointwise = std::ranges::all_of(it.windows, is_plain);
  const auto turn = [&](at::Tensor& factor, bool in_patches, int64_t uses) {
    const bool in_packs = !in_patches && c10::multiply_integers(factor.sizes().slice(2)) % kHalvesInPack == 0;
    if (!in_packs && factor.size(1) / it.groups % kHalvesInPack == 0 &&
        uses >= tune::heuristics(launch).least_uses_to_turn)
      factor = with_channels_last(factor);
  };
  if (unknown != Unknown::kImage) turn(it.image, !pointwise, it.outputs() * taps);
  if (unknown != Unknown::kResponse)
    turn(it.response, unknown == Unknown::kImage && !pointwise, it.inputs() * taps);
  // Their taps go in the order of the patches'.
  if (unknown != Unknown::kFilters &&
      has_channels_last(unknown == Unknown::kImage ? it.response : it.image) &&
      c10::multiply_integers(it.all_windows()) >= tune::heuristics(launch).least_uses_to_turn) {
    it.filters = with_channels_last(it.filters);
  }
  return it;
}

}  // namespace

void solve_by_product(const Convolution& given, Unknown unknown) {
  const Convolution it = in_fast_layouts(given, unknown);
  switch (unknown) {
    case Unknown::kImage:
      return image_by_product(it);
    case Unknown::kFilters:
      return multiply_with_bias(it, response_of(it), patches_of(it).transposed(), filters_of(it));
    case Unknown::kResponse:
      return multiply_with_bias(it, filters_of(it), patches_of(it), response_of(it));
  }
}

}  // namespace torch_vk::spatial
