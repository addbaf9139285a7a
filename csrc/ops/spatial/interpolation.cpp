// Resizing images. Along each dim that is a product with a sparse matrix, and backward with its transpose.
#include <bit>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "backend/runtime/table_cache.h"
#include "backend/runtime/transfer.h"
#include "engines/elementwise/map.h"
#include "ops/index/indexing.h"
#include "ops/spatial/resampling.h"
#include "ops/spatial/windows.h"

namespace torch_vk::interpolation_ops {
namespace {

namespace meta = at::meta;
using namespace spatial;
using enum Filter;
using Scale = std::optional<double>;

constexpr const char* kName = "interpolate";

template <class Number>
at::Tensor to_device(const std::vector<Number>& table, ScalarType dtype, c10::Device device) {
  at::Tensor copy = new_tensor(std::ssize(table), dtype, device);
  if (table.empty()) return copy;
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): only read
  upload(copy, at::from_blob(const_cast<Number*>(table.data()), copy.sizes(),
                             c10::CppTypeToScalarType<Number>::value));
  return copy;
}

at::Tensor indices_to_device(const std::vector<int64_t>& table, c10::Device device) {
  const bool wide = std::ranges::any_of(table, [](int64_t index) { return index > INT32_MAX; });
  return to_device(table, wide ? c10::kLong : c10::kInt, device);
}

// Which form of a Resampling's matrix is wanted.
enum class Form : uint8_t { kSources, kWeights, kFixedPoint, kTransposed };

Tables upload_taps(const Resampling& it, Form form, ScalarType type, c10::Device device) {
  Taps taps = form == Form::kFixedPoint ? it.fixed_point_taps() : it.taps();
  if (form == Form::kTransposed) taps = taps.transposed(it.from);
  Tables tables{{indices_to_device(taps.sources, device)}, {taps.longest_row(), taps.fraction_bits}};
  if (form != Form::kSources)
    tables.tensors.append({indices_to_device(taps.starts, device), to_device(taps.weights, type, device)});
  return tables;
}

// The sources, starts and weights of its Taps, with their longest row and fraction bits.
Tables taps_on_device(const Resampling& it, Form form, ScalarType type, c10::Device device) {
  const auto key = [](auto... parts) { return std::array{static_cast<int64_t>(parts)...}; };
  return cached_tables(
      kName, device,
      key(form, type, it.filter, it.from, it.to, it.align_corners, it.scale.has_value(),
          std::bit_cast<int64_t>(it.scale.value_or(0)), it.in_double, it.tabulates_nearest, it.fuses),
      [&] { return upload_taps(it, form, type, device); });
}

void apply_taps(const Resampling& resampling, Form form, const at::Tensor& from, const at::Tensor& to,
                int64_t dim) {
  const ScalarType type = compute_type(to.scalar_type());
  const Tables taps = taps_on_device(resampling, form, type, to.device());
  Stencil stencil(kName, to, taps.numbers[0]);
  const Pointer sources = stencil.pointer(taps.tensors[0], false);
  const Pointer starts = stencil.pointer(taps.tensors[1], false);
  const Pointer weights = stencil.pointer(taps.tensors[2], false);
  const Array x = stencil.reads(from);
  const Array y = stencil.writes(to);
  const Value bits = stencil.scalar(taps.numbers[1], c10::kInt);
  stencil.specialize(dim);
  stencil.sum(type, [&](Coordinates at) {
    return Sum{{{starts.load(at[dim]), starts.load(at[dim] + 1)}},
               [=](Coordinates tap) {
                 Values source = join(at, {});
                 source[dim] = sources.load(tap[0]);
                 return weights.load(tap[0]) * x.load(source);
               },
               [=](Value sum) {
                 y.store(at, sum.is_float() ? sum : clamp((sum + (1 << bits >> 1)) >> bits, 0, 255));
               }};
  });
}

struct Resize {
  Filter filter;
  bool align_corners;
  c10::SmallVector<Scale, 3> scales;
  const at::Tensor& source;  // or its gradient
  const at::Tensor& result;

  Resampling along(int64_t dim) const {
    return {filter,        source.size(dim), result.size(dim),
            align_corners, scales[dim - 2],  source.scalar_type() == c10::kDouble};
  }

  // Last dim first. Where the CPU resamples dim by dim too, it skips those that keep their size.
  c10::DimVector dims(bool skips_unchanged) const {
    c10::DimVector found;
    for (int64_t dim = source.dim() - 1; dim >= 2; --dim) {
      if (!skips_unchanged || source.size(dim) != result.size(dim)) found.push_back(dim);
    }
    return found;
  }

  bool cpu_tabulates_nearest() const {
    if (source.dim() == 3) return true;
    const auto format =
        source.dim() == 4 ? c10::MemoryFormat::ChannelsLast : c10::MemoryFormat::ChannelsLast3d;
    const bool small = source.dim() == 4 && result.size(2) + result.size(3) <= 128;
    return !small && (!source.is_contiguous(format) || source.size(1) <= 3);
  }

  void pick_nearest() const {
    const c10::DimVector spatial_dims = dims(false);
    Map map("upsample_nearest", result);
    const Array x = map.reads(source, spatial_dims);
    const Output y = map.output(result);
    Values place;
    for (const int64_t dim : spatial_dims) {
      Resampling resampling = along(dim);
      resampling.tabulates_nearest = cpu_tabulates_nearest();
      const Tables taps = taps_on_device(resampling, Form::kSources, ScalarType::Undefined, result.device());
      place.push_back(map.input(along_dim(taps.tensors[0], dim, result.dim())));
    }
    map.run([&] { y.store(x.load(place)); });
  }

  void forward() const {
    const bool bytes = source.scalar_type() == c10::kByte && (is_nearest(filter) || source.dim() == 4);
    if (!bytes) check_dtype(kName, source.scalar_type(), kFloats);
    if (result.numel() == 0) return;
    if (is_nearest(filter)) return pick_nearest();
    one_dim_at_a_time(source, result, dims(bytes || is_antialiased(filter)),
                      [&](const at::Tensor& from, const at::Tensor& to, int64_t dim) {
                        apply_taps(along(dim), bytes ? Form::kFixedPoint : Form::kWeights, from, to, dim);
                      });
  }

  void backward() const {
    check_dtype(kName, result.scalar_type(), kFloats);
    if (source.numel() == 0) return;
    one_dim_at_a_time(result, source, dims(false),
                      [&](const at::Tensor& from, const at::Tensor& to, int64_t dim) {
                        Resampling resampling = along(dim);
                        resampling.fuses = filter != kCubic;
                        apply_taps(resampling, Form::kTransposed, from, to, dim);
                      });
  }
};

// The operators' signatures, which have one scale for each dim.
template <Filter kFilter, class... Scales>
struct Kernels {
  using Sizes = c10::IntArrayRef;

  static void forward(const at::Tensor& self, Sizes /*to*/, bool align_corners, Scales... scales,
                      const at::Tensor& out) {
    Resize{kFilter, align_corners, {scales...}, self, out}.forward();
  }
  static void backward(const at::Tensor& grad, Sizes /*to*/, Sizes /*from*/, bool align_corners,
                       Scales... scales, const at::Tensor& out) {
    Resize{kFilter, align_corners, {scales...}, out, grad}.backward();
  }
  static void nearest(const at::Tensor& self, Sizes to, Scales... scales, const at::Tensor& out) {
    forward(self, to, false, scales..., out);
  }
  static void nearest_backward(const at::Tensor& grad, Sizes to, Sizes from, Scales... scales,
                               const at::Tensor& out) {
    backward(grad, to, from, false, scales..., out);
  }

  template <class Forward, class Backward>
  static void add(torch::Library& library, const std::string& name) {
    if constexpr (is_nearest(kFilter)) {
      structured<Forward>(library, name.c_str(), nearest);
      structured<Backward>(library, (name + "_backward").c_str(), nearest_backward);
    } else {
      structured<Forward>(library, name.c_str(), forward);
      structured<Backward>(library, (name + "_backward").c_str(), backward);
    }
  }
};

}  // namespace

#define TORCH_VK_UPSAMPLE(name, ...) \
  Kernels<__VA_ARGS__>::add<meta::structured_##name, meta::structured_##name##_backward>(m, #name)

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  TORCH_VK_UPSAMPLE(upsample_nearest1d, kNearest, Scale);
  TORCH_VK_UPSAMPLE(upsample_nearest2d, kNearest, Scale, Scale);
  TORCH_VK_UPSAMPLE(upsample_nearest3d, kNearest, Scale, Scale, Scale);
  TORCH_VK_UPSAMPLE(_upsample_nearest_exact1d, kNearestExact, Scale);
  TORCH_VK_UPSAMPLE(_upsample_nearest_exact2d, kNearestExact, Scale, Scale);
  TORCH_VK_UPSAMPLE(_upsample_nearest_exact3d, kNearestExact, Scale, Scale, Scale);
  TORCH_VK_UPSAMPLE(upsample_linear1d, kLinear, Scale);
  TORCH_VK_UPSAMPLE(upsample_bilinear2d, kLinear, Scale, Scale);
  TORCH_VK_UPSAMPLE(upsample_trilinear3d, kLinear, Scale, Scale, Scale);
  TORCH_VK_UPSAMPLE(upsample_bicubic2d, kCubic, Scale, Scale);
  TORCH_VK_UPSAMPLE(_upsample_bilinear2d_aa, kSmoothLinear, Scale, Scale);
  TORCH_VK_UPSAMPLE(_upsample_bicubic2d_aa, kSmoothCubic, Scale, Scale);
#if TORCH_VK_HAS_LANCZOS
  TORCH_VK_UPSAMPLE(_upsample_lanczos2d_aa, kLanczos, Scale, Scale);
#endif
}

}  // namespace torch_vk::interpolation_ops
