#include "engines/matmul/operands/matrices.h"

#include "backend/runtime/allocator.h"
#include "engines/matmul/formats/format.h"

namespace torch_vk {
namespace {

void merge_dims(IndexDims& dims) {
  IndexDims merged;
  for (const IndexDim& dim : dims) {
    if (dim.size == 1) continue;
    if (!merged.empty() && dim.axis < 0 && merged.back().axis < 0 &&
        merged.back().stride == dim.stride * dim.size) {
      merged.back() = {merged.back().size * dim.size, dim.stride};
    } else {
      merged.push_back(dim);
    }
  }
  dims = merged.empty() ? IndexDims{{1, 0}} : merged;
}

}  // namespace

int64_t count_of(const IndexDims& dims) {
  int64_t count = 1;
  for (const IndexDim& dim : dims) count *= dim.size;
  return count;
}

Matrices::Matrices(const at::Tensor& plain)
    : tensor(plain),
      batch{plain.dim() == 3 ? IndexDim{plain.size(0), plain.stride(0)} : IndexDim{1, 0}},
      rows{IndexDim{plain.size(-2), plain.stride(-2)}},
      columns{IndexDim{plain.size(-1), plain.stride(-1)}} {}

PackedWeights::PackedWeights(std::string_view format_name, const at::Tensor& given, int64_t depth,
                             c10::ArrayRef<at::Tensor> given_scales, int64_t group)
    : format(&matmul::WeightFormat::named(format_name)), codes(given), depth(depth), group(group) {
  const int64_t line_bytes = depth / format->block_weights * format->block_bytes;
  TORCH_CHECK(codes.dim() == 2 && codes.itemsize() == 1 && depth % format->block_weights == 0 &&
                  codes.size(1) == line_bytes,
              "lines of ", depth, " weights in ", format->name, " cannot be ", codes.scalar_type(),
              " of shape ", codes.sizes());
  const int64_t alignment = format->alignment();
  if (codes.stride(1) != 1 || codes.stride(0) % alignment != 0 ||
      codes.storage_offset() % std::max<int64_t>(alignment, 4) != 0)
    codes = codes.clone(c10::MemoryFormat::Contiguous);
  for (const at::Tensor& it : given_scales) scales.push_back(it.contiguous().view(-1));
}

Matrices::Matrices(PackedWeights packed, c10::ScalarType dtype, int64_t batches)
    : tensor(new_tensor(0, dtype, packed.codes.device())),
      batch{IndexDim{batches, packed.codes.size(0) / batches}},
      rows{IndexDim{packed.depth, 1}},
      columns{IndexDim{packed.codes.size(0) / batches, packed.depth}},
      weights(std::move(packed)) {}

Matrices Matrices::transposed() const {
  Matrices other = *this;
  std::swap(other.rows, other.columns);
  return other;
}

void Matrices::simplify() {
  if (table.defined()) return;
  const auto each_dim = [&](const auto& visit) {
    for (IndexDims* dims : {&batch, &rows, &columns}) std::ranges::for_each(*dims, visit);
  };
  for (auto axis = static_cast<int>(axes.size()); axis-- > 0;) {
    int64_t lowest = axes[axis].start;
    int64_t highest = lowest;
    each_dim([&](const IndexDim& it) {
      if (it.axis == axis) (it.step < 0 ? lowest : highest) += (it.size - 1) * it.step;
    });
    if (lowest < 0 || highest >= axes[axis].size) continue;
    axes.erase(axes.begin() + axis);
    each_dim([&](IndexDim& it) { it.axis = it.axis == axis ? -1 : it.axis - (it.axis > axis ? 1 : 0); });
  }
  for (IndexDims* dims : {&batch, &rows, &columns}) merge_dims(*dims);
}

bool Matrices::lies_along_rows() const {
  const auto distance = [](const IndexDim& it) {
    return it.size == 1 || it.stride == 0 ? INT64_MAX : std::abs(it.stride);
  };
  return distance(columns.back()) <= distance(rows.back());
}

Packing Matrices::packing(int width) const {
  if (weights) return {.possible = true, .aligned = true};
  const IndexDim& fastest = columns.back();
  const bool ragged = fastest.size % width != 0;
  if (fastest.stride != 1 || fastest.axis >= 0 || fastest.size < width) return {};
  const int64_t picked = table.defined() ? batch[0].stride : 0;
  if (picked == 1) return {};  // a group may start or end within a pack
  // What a ragged pack reads past its row must be the next row's, at the latest.
  if (ragged && (columns.size() > 1 || rows.size() > 1 || !axes.empty() ||
                 (rows[0].size > 1 && rows[0].stride < width)))
    return {};

  const auto size = static_cast<int64_t>(tensor.itemsize());
  int64_t offsets = reinterpret_cast<intptr_t>(tensor.const_data_ptr()) + origin * size;
  offsets |= picked * size;
  for (const IndexDims* dims : {&batch, &rows, &columns}) {
    for (const IndexDim& dim : *dims) offsets |= &dim == &fastest || dim.size == 1 ? 0 : dim.stride * size;
  }
  const bool aligned = offsets % (width * size) == 0;
  return aligned || offsets % 4 == 0 ? Packing{true, aligned, ragged} : Packing();
}

}  // namespace torch_vk
