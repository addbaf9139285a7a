// Making sparse tensors, and turning one layout into another. PyTorch's own kernels do most of it.
#include <ATen/SparseCsrTensorUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/native/DispatchStub.h>

#include "backend/operators/fallback.h"
#include "backend/operators/registration.h"
#include "ops/index/segments.h"
#include "ops/sparse/entries.h"

// PyTorch does not install this stub's header.
namespace at::native {
using flatten_indices_fn = Tensor (*)(const Tensor& indices, IntArrayRef size);
DECLARE_DISPATCH(flatten_indices_fn, flatten_indices_stub)
}  // namespace at::native

namespace torch_vk::sparse {
namespace {

using c10::DispatchKey;

// The CPU's kernels of these touch data only through other operators. Each name stands for all its
// overloads, and for its in-place form.
constexpr std::string_view kShared =
    "abs angle asin asinh atan atanh ceil conj_physical _conj_physical deg2rad erf erfinv expm1 floor "
    "frac isinf isnan isneginf isposinf log1p nan_to_num neg pow rad2deg relu round sgn sign signbit sin "
    "sinh sqrt tan tanh trunc threshold_backward add sub mul div floor_divide _coalesced _dimI _dimV _nnz "
    "_values values _indices indices crow_indices ccol_indices row_indices col_indices is_coalesced "
    "dense_dim sparse_dim _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors "
    "_sparse_broadcast_to _to_sparse _to_sparse_csr _to_sparse_csc empty empty_like zero zeros clone copy "
    "copy_sparse_to_sparse fill normal resize resize_as_sparse sparse_resize sparse_resize_and_clear any "
    "cat narrow_copy permute unsqueeze select select_copy view_as_complex view_as_real norm native_norm "
    "linalg_vector_norm sum mv mm is_pinned ";

template <DispatchKey kKey>
void as_on_the_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(kKey), stack);
}

template <DispatchKey kKey>
void share(torch::Library& library, std::string_view stems, std::string_view except) {
  const auto has = [](std::string_view words, std::string_view word) {
    return c10::str(' ', words, ' ').find(c10::str(' ', word, ' ')) != std::string::npos;
  };
  for (const c10::OperatorName& op : c10::Dispatcher::singleton().getAllOpNamesForDispatchKey(kKey)) {
    if (!op.name.starts_with("aten::")) continue;
    const std::string name = c10::toString(op).substr(std::strlen("aten::"));
    std::string_view stem = std::string_view(name).substr(0, name.find('.'));
    stem.remove_suffix(stem.ends_with('_') ? 1 : 0);
    if (has(stems, stem) && !has(except, name))
      library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<&as_on_the_cpu<kKey>>());
  }
}

Tensor coalesce(const Tensor& self) { return merged(self._indices(), self._values(), self.sizes(), plus); }

Tensor to_dense(const Tensor& self, std::optional<ScalarType> dtype, std::optional<bool> /*masked_grad*/) {
  TORCH_CHECK(!dtype, "dtype argument is not supported by sparse_to_dense");
  return at::zeros(self.sizes(), self.options().layout(c10::kStrided)).add_(as_coordinates(self));
}

// The first size is no bound: for a batch of compressed matrices, PyTorch passes that of one.
Tensor flatten_indices(const Tensor& indices, c10::IntArrayRef sizes) {
  c10::DimVector bounds(sizes);
  bounds[0] = INT64_MAX;
  return keys_of(indices, bounds);
}

void starts_of_rows(const Tensor& rows, int64_t size, bool out_int32, const Tensor& out) {
  const Tensor checked = keys_of(rows.reshape({1, -1}), size);
  out.copy_(at::searchsorted(checked, at::arange(size + 1, checked.options()), out_int32));
}

// The result has a row for each batch dim, too.
void coordinates_of(const Tensor& starts, const Tensor& places, bool /*out_int32*/, bool transposed,
                    const Tensor& out) {
  if (places.numel() == 0) return;
  const int64_t batch_dims = places.dim() - 1;
  const int64_t count = places.size(-1);
  constexpr auto kName = "compressed sparse indices";
  check_offsets(kName, starts, count, Covers::kTheStart);
  check_offsets(kName, starts, count, Covers::kTheEnd);
  const auto row_of_out = [&](int64_t row) { return out[row].view(places.sizes()); };
  row_of_out(batch_dims + (transposed ? 1 : 0))
      .copy_(segment_of_each(kName, starts, count, starts.size(-1) - 1));
  row_of_out(batch_dims + (transposed ? 0 : 1)).copy_(places);
  for (int64_t dim = 0; dim < batch_dims; ++dim)
    row_of_out(dim).transpose(dim, -1).copy_(at::arange(places.size(dim), out.options()));
}

void validate_compressed(bool /*is_row*/, const Tensor& starts, const Tensor& places, int64_t lines,
                         int64_t size, int64_t count) {
  if (lines == 0) return;  // PyTorch's own empty outputs leave their one index unwritten
  const auto holds = [](const Tensor& each) { return each.all().item<bool>(); };
  TORCH_CHECK(holds(starts.select(-1, 0) == 0), "the compressed indices must start with 0");
  TORCH_CHECK(holds(starts.select(-1, -1) == count),
              "the compressed indices must end with the count of values");
  TORCH_CHECK(holds(starts.diff() >= 0), "the compressed indices must not fall");
  if (count == 0) return;
  TORCH_CHECK(holds((places >= 0) & (places < size)), "the plain indices must be from 0 to ", size - 1);
  const Tensor keys = segment_of_each("sparse indices", starts, count, lines).to(c10::kLong) * size + places;
  TORCH_CHECK(holds(keys.diff() > 0), "the plain indices must rise within each row or column");
}

template <c10::Layout kLayout>
Tensor to_blocks(const Tensor& self, c10::IntArrayRef block, std::optional<int64_t> dense_dim) {
  constexpr bool kByRow = kLayout == c10::kSparseBsr;
  if (self.layout() == c10::kSparseBsr || self.layout() == c10::kSparseBsc)
    return (kByRow ? at::native::sparse_compressed_to_sparse_bsr
                   : at::native::sparse_compressed_to_sparse_bsc)(self, block, dense_dim);
  TORCH_CHECK(self.sparse_dim() == 2 && self.dim() == 2 + self.dense_dim(), "conversion to ", kLayout,
              " needs two sparse dimensions and no batch");
  TORCH_CHECK(block.size() == 2 && block[0] > 0 && block[1] > 0 && self.size(0) % block[0] == 0 &&
                  self.size(1) % block[1] == 0,
              "the sparse size ", self.sizes().slice(0, 2), " must be divisible by the blocksize ", block);
  const Tensor entries = as_coordinates(self).coalesce();
  const auto part = [&](int64_t dim) { return entries._indices()[dim].floor_divide(block[dim]); };
  const auto within = [&](int64_t dim) { return entries._indices()[dim] % block[dim]; };
  const int64_t outer = kByRow ? 0 : 1;
  const int64_t lines = self.size(outer) / block[outer];
  const int64_t length = self.size(1 - outer) / block[1 - outer];
  const auto [keys, places] =
      at::_unique(keys_of(at::stack({part(outer), part(1 - outer)}), {lines, length}), true, true);
  c10::DimVector shape(self.sizes());
  shape[0] = block[0];
  shape[1] = block[1];
  shape.insert(shape.begin(), keys.size(0));
  const Tensor values =
      entries._values().new_zeros(shape).index_put_({places, within(0), within(1)}, entries._values());
  const Tensor starts = at::searchsorted(keys, at::arange(lines + 1, keys.options()) * length);
  const ScalarType index = self.is_sparse() ? c10::kLong : at::sparse_csr::getIndexDtype(self);
  return at::_sparse_compressed_tensor_unsafe(starts.to(index), (keys % length).to(index), values,
                                              self.sizes(), values.options().layout(kLayout));
}

Tensor from_diagonals(const Tensor& given, const Tensor& given_offsets, c10::IntArrayRef sizes,
                      std::optional<c10::Layout> layout) {
  const Tensor diagonals = at::atleast_2d(given);
  const Tensor offsets = at::atleast_1d(given_offsets.to(given.device()));
  TORCH_CHECK(diagonals.dim() == 2 && offsets.dim() == 1 && offsets.size(0) == diagonals.size(0) &&
                  offsets.scalar_type() == c10::kLong && sizes.size() == 2,
              "spdiags: expected a matrix of diagonals, an int64 offset for each, and a shape of two sizes");
  TORCH_CHECK(layout != c10::kStrided, "spdiags: expected a sparse layout");
  TORCH_CHECK(std::get<0>(at::_unique(offsets)).numel() == offsets.numel(),
              "spdiags: offsets must not repeat");
  const Tensor columns = at::arange(diagonals.size(1), offsets.options()).expand_as(diagonals);
  const Tensor rows = columns - offsets.unsqueeze(1);
  const Tensor inside = (rows >= 0) & (rows < sizes[0]) & (columns < sizes[1]);
  const Tensor result = from_entries(at::stack({rows.masked_select(inside), columns.masked_select(inside)}),
                                     diagonals.masked_select(inside), sizes, false);
  return layout.value_or(c10::kSparse) == c10::kSparse ? result : result.to_sparse(layout);
}

void register_conversions(torch::Library& m) {
  m.impl("_to_dense", to_dense);
  m.impl("_to_sparse_bsr", to_blocks<c10::kSparseBsr>);
  m.impl("_to_sparse_bsc", to_blocks<c10::kSparseBsc>);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, SparsePrivateUse1, m) {
  share<DispatchKey::SparseCPU>(m, kShared, "add.out mul.out");
  register_conversions(m);
  m.impl("_coalesce", coalesce);
}

TORCH_LIBRARY_IMPL(aten, SparseCsrPrivateUse1, m) {
  share<DispatchKey::SparseCsrCPU>(m, kShared, "add.out");
  share<DispatchKey::SparseCsrCPU>(m, "addmm sparse_mask", "addmm.out");
  register_conversions(m);
}

TORCH_LIBRARY_IMPL(_, SparsePrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

TORCH_LIBRARY_IMPL(_, SparseCsrPrivateUse1, m) {
  m.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_cpu>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  shared_kernels(m, {"_to_sparse", "_to_sparse.sparse_dim", "_to_sparse_csr", "_to_sparse_csc",
                     "_to_sparse_bsr", "_to_sparse_bsc"});
  structured<at::meta::structured__convert_indices_from_coo_to_csr>(m, "_convert_indices_from_coo_to_csr",
                                                                    starts_of_rows);
  structured<at::meta::structured__convert_indices_from_csr_to_coo>(m, "_convert_indices_from_csr_to_coo",
                                                                    coordinates_of);
  m.impl("_spdiags", from_diagonals);
  m.impl("_validate_compressed_sparse_indices", validate_compressed);
  set_stub(at::native::flatten_indices_stub, flatten_indices);
}

}  // namespace torch_vk::sparse
