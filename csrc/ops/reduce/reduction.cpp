// Sums, products, counts and truth tests along dims.
#include "ops/reduce/reduction.h"

#include <ATen/native/ReduceOps.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"

void torch_vk::fold_into(const char* name, const Fold& fold, const at::Tensor& self, DimSet dims,
                         const at::Tensor& out) {
  Reduce reduce(name, self, dims);
  const Value x = reduce.input(self, out.scalar_type());
  const Output y = reduce.output(reduce.kept(out));
  reduce.run(fold, [&] { return Values{x}; }, [&](const Values& folded) { y.store(folded[0]); });
}

namespace torch_vk::reduction_ops {
namespace {

namespace meta = at::meta;

using Dtype = std::optional<ScalarType>;

void sum(const at::Tensor& self, at::OptionalIntArrayRef dims, bool /*keepdim*/, Dtype /*dtype*/,
         const at::Tensor& out) {
  fold_into("sum", Fold::sum(out.scalar_type()), self, reduced_dims(self, dims), out);
}

// The iterator's output has size 1 in the reduced dims.
void nansum(at::TensorIterator& iter) {
  DimSet dims;
  for (int64_t dim = 0; dim < iter.output().dim(); ++dim) dims[dim] = iter.output().size(dim) == 1;
  Reduce reduce("nansum", iter.input(), dims);
  const Value x = reduce.input(iter.input());
  const Output y = reduce.output(iter.output());
  reduce.run(
      Fold::sum(iter.dtype()), [&] { return Values{select(isnan(x), 0, x)}; },
      [&](const Values& total) { y.store(total[0]); });
}

at::Tensor count_nonzero(const at::Tensor& self, c10::IntArrayRef dims) {
  at::Tensor out = new_tensor(reduced_shape(self, dims, /*keepdim=*/false), c10::kLong, self.device());
  Reduce reduce("count_nonzero", self, reduced_dims(self, dims));
  const Value counts = reduce.input(self, c10::kBool);
  const Output y = reduce.output(reduce.kept(out));
  reduce.run(
      Fold::sum(reduce.length() > INT32_MAX ? c10::kLong : c10::kInt), [&] { return Values{counts}; },
      [&](const Values& total) { y.store(total[0]); });
  return out;
}

at::Tensor trace(const at::Tensor& self) {
  TORCH_CHECK(self.dim() == 2, "trace: expected a matrix, but got tensor with dim ", self.dim());
  check_dtype("trace", self.scalar_type(), kNumbers);
  return self.diagonal().sum();
}

// The exclusive or of the elements, widened to 64 bits.
void hash_tensor(const at::Tensor& self, c10::IntArrayRef dims, bool /*keepdim*/, int64_t mode,
                 const at::Tensor& out) {
  TORCH_CHECK(mode == 0, "hash_tensor: Unknown hash_tensor mode: ", mode);
  check_dtype("hash_tensor", self.scalar_type(), kOrdered);
  const at::Tensor words = self.is_floating_point() ? self.to(c10::kDouble).view(c10::kLong) : self;
  fold_into("hash_tensor", {c10::kUInt64, [](Value a, Value b) { return a ^ b; }}, words,
            reduced_dims(self, dims), out);
}

void mean(const at::Tensor& self, at::OptionalIntArrayRef dims, bool /*keepdim*/, Dtype /*dtype*/,
          const at::Tensor& out) {
  const ScalarType type = compute_type(out.scalar_type());
  Reduce reduce("mean", self, reduced_dims(self, dims));
  const Value x = reduce.input(self, type);
  const Value count = reduce.scalar(reduce.length(), c10::toRealValueType(type));
  const Output y = reduce.output(reduce.kept(out));
  reduce.run(
      Fold::sum(type), [&] { return Values{x}; }, [&](const Values& total) { y.store(total[0] / count); });
}

void prod(const at::Tensor& self, int64_t dim, bool /*keepdim*/, Dtype /*dtype*/, const at::Tensor& out) {
  if (self.numel() == 0) {
    out.fill_(1);
  } else {
    fold_into("prod", {out.scalar_type(), times}, self, dim_set(dim, self.dim()), out);
  }
}

// `all` is "not any is false", which also makes it true of nothing.
template <bool kEvery>
void test_elements(const at::Tensor& self, DimSet dims, const at::Tensor& out) {
  Reduce reduce(kEvery ? "all" : "any", self, dims);
  const Value x = reduce.input(self, c10::kBool);
  const Output y = reduce.output(reduce.kept(out));
  reduce.run(
      Fold::sum(c10::kBool), [&] { return Values{x != kEvery}; },
      [&](const Values& found) { y.store(found[0] != kEvery); });
}

template <bool kEvery>
void test_whole(const at::Tensor& self, const at::Tensor& out) {
  test_elements<kEvery>(self, DimSet().set(), out);
}

template <bool kEvery>
void test_dim(const at::Tensor& self, int64_t dim, bool /*keepdim*/, const at::Tensor& out) {
  test_elements<kEvery>(self, dim_set(dim, self.dim()), out);
}

template <bool kEvery>
void test_dims(const at::Tensor& self, at::OptionalIntArrayRef dims, bool /*keepdim*/,
               const at::Tensor& out) {
  test_elements<kEvery>(self, dims ? dim_set(*dims, self.dim()) : DimSet().set(), out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured_sum_dim_IntList>(m, "sum.dim_IntList", sum);
  structured<meta::structured_mean_dim>(m, "mean.dim", mean);
  structured<meta::structured_prod_dim_int>(m, "prod.dim_int", prod);
  m.impl("prod", [](const at::Tensor& self, Dtype dtype) { return self.reshape(-1).prod(0, false, dtype); });
  structured<meta::structured_all>(m, "all", test_whole<true>);
  structured<meta::structured_all_dim>(m, "all.dim", test_dim<true>);
  structured<meta::structured_all_dims>(m, "all.dims", test_dims<true>);
  structured<meta::structured_any>(m, "any", test_whole<false>);
  structured<meta::structured_any_dim>(m, "any.dim", test_dim<false>);
  structured<meta::structured_any_dims>(m, "any.dims", test_dims<false>);
  structured<meta::structured_hash_tensor>(m, "hash_tensor", hash_tensor);
  m.impl("count_nonzero.dim_IntList", count_nonzero);
  m.impl("trace", trace);
  set_stub(at::native::nansum_stub, nansum);
  shared_kernels(m, {"nansum", "nansum.out"});
}

}  // namespace torch_vk::reduction_ops
