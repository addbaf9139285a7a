// Joining tensors. Small neighbouring parts are copied together, many in one launch.
#include <ATen/TensorUtils.h>

#include <numeric>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "tune/heuristics.h"

namespace torch_vk::cat_ops {
namespace {

constexpr size_t kFewParts = 4;
constexpr size_t kManyParts = 32;

// A tensor whose columns are the joined dim together with those that the output stores inside it.
struct Matrix {
  const at::Tensor* tensor;
  std::array<int64_t, 2> sizes;
  std::array<int64_t, 2> strides;

  Operand operand() const { return bits(*tensor).restrided(sizes, strides); }
};

class Flattening {
 public:
  Flattening(const at::Tensor& out, int64_t dim) : order_(out.dim()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](int64_t it) { return std::pair(-out.stride(it), it); });
    for (size_t i = 0; order_[i] != dim; ++i) rows_ *= out.size(order_[i]);
  }

  // Nothing if the tensor's strides do not allow it.
  std::optional<Matrix> operator()(const at::Tensor& tensor) const {
    if (tensor.is_conj() || tensor.is_neg()) return std::nullopt;
    c10::DimVector sizes;
    c10::DimVector strides;
    for (const int64_t dim : order_) {
      sizes.push_back(tensor.size(dim));
      strides.push_back(tensor.stride(dim));
    }
    const c10::DimVector shape{rows_, tensor.numel() / rows_};
    const auto steps = at::detail::computeStride(sizes, strides, shape);
    if (!steps) return std::nullopt;
    return Matrix{&tensor, {shape[0], shape[1]}, {(*steps)[0], (*steps)[1]}};
  }

 private:
  c10::DimVector order_;
  int64_t rows_ = 1;
};

struct Source {
  Pointer pointer;
  Value first_column;
  Value row_stride;
  Value column_stride;
};

// A tree of branches, since a kernel cannot index its arguments.
void load_from(c10::ArrayRef<Source> sources, Value row, Value column, Variable& element) {
  if (sources.size() == 1) {
    const Source& it = sources[0];
    element = it.pointer.load(row * it.row_stride + (column - it.first_column) * it.column_stride);
    return;
  }
  const size_t half = sources.size() / 2;
  when(
      column < sources[half].first_column, [&] { load_from(sources.slice(0, half), row, column, element); },
      [&] { load_from(sources.slice(half), row, column, element); });
}

void copy_together(c10::ArrayRef<Matrix> parts, const Matrix& out) {
  Map map("cat", out.tensor->device(), out.sizes);
  c10::SmallVector<Source, kFewParts> sources;
  int64_t start = 0;
  // Spare sources start past the end, so that two kernels serve any number of parts.
  for (size_t i = 0; i < (parts.size() <= kFewParts ? kFewParts : kManyParts); ++i) {
    const Matrix& part = parts[std::min(i, parts.size() - 1)];
    sources.push_back({map.pointer(part.operand(), false), map.index(start), map.index(part.strides[0]),
                       map.index(part.strides[1])});
    if (i < parts.size()) start += part.sizes[1];
  }
  const Value row = map.coordinate(0);
  const Value column = map.coordinate(1);
  const Output y = map.output(out.operand());
  map.run(
      [&] {
        Variable element(cast(0, sources[0].pointer.dtype()));
        load_from(sources, row, column, element);
        y.store(element);
      },
      /*repeats=*/2);  // keeps the tree from being unrolled over vector lanes
}

void cat(const at::ITensorListRef& tensors, int64_t dim, const at::Tensor& out) {
  if (out.numel() == 0) return;
  dim = c10::maybe_wrap_dim(dim, out.dim());
  const Flattening flatten(out, dim);
  const bool can_batch = flatten(out).has_value();
  c10::SmallVector<Matrix, kFewParts> batch;
  int64_t written = 0;
  int64_t reached = 0;
  const auto flush = [&] {
    if (batch.empty()) return;
    const at::Tensor room = out.narrow(dim, written, reached - written);
    copy_together(batch, flatten(room).value());
    batch.clear();
    written = reached;
  };

  for (const at::Tensor& part : tensors) {
    if (part.numel() == 0) continue;
    TORCH_CHECK(part.device() == out.device(),
                "cat: Expected all tensors to be on the same device, but found ", out.device(), " and ",
                part.device());
    const bool joins = can_batch && part.dtype() == out.dtype() && part.numel() < tune::kLargePart;
    const std::optional<Matrix> matrix = joins ? flatten(part) : std::nullopt;
    if (!matrix || batch.size() == kManyParts) flush();
    reached += part.size(dim);
    if (matrix) {
      batch.push_back(*matrix);
    } else {
      out.narrow(dim, std::exchange(written, reached), part.size(dim)).copy_(part);
    }
  }
  flush();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) { structured<at::meta::structured_cat>(m, "cat", cat); }

}  // namespace torch_vk::cat_ops
