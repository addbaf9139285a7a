// Sums, products, truth tests and norms along dims.
#include "ops/reduction.h"

#include "backend/registration.h"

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
    fold_into("prod", {out.scalar_type(), [](Value a, Value b) { return a * b; }}, self,
              dim_set(dim, self.dim()), out);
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

void vector_norm(const at::Tensor& self, const c10::Scalar& order, at::OptionalIntArrayRef dims,
                 bool /*keepdim*/, Dtype dtype, const at::Tensor& out) {
  enum Kind : uint8_t { kCount, kOne, kTwo, kExtreme, kOther };
  const double p = order.toDouble();
  const ScalarType type = compute_type(out.scalar_type());
  Reduce reduce("linalg_vector_norm", self, reduced_dims(self, dims));
  // Of one element, every norm but the count is its magnitude, and squaring it could overflow.
  const Kind kind = reduce.option(p == 0                           ? kCount
                                  : p == 1 || reduce.length() == 1 ? kOne
                                  : p == 2                         ? kTwo
                                  : std::isinf(p)                  ? kExtreme
                                                                   : kOther);
  const Value x = reduce.input(self, dtype.value_or(self.scalar_type()));
  const Value power = reduce.cast_scalar(p, type);
  const Value root = reduce.cast_scalar(1 / p, type);
  const Output y = reduce.output(reduce.kept(out));
  reduce.run(
      kind == kExtreme ? Fold(type, p > 0 ? maximum : minimum) : Fold::sum(type),
      [&] {
        return Values{kind == kCount   ? x != 0
                      : kind == kTwo   ? squared_magnitude(x)
                      : kind == kOther ? pow(abs(x), power)
                                       : abs(x)};
      },
      [&](const Values& it) {
        y.store(kind == kTwo ? sqrt(it[0]) : kind == kOther ? pow(it[0], root) : it[0]);
      });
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
  structured<meta::structured_linalg_vector_norm>(m, "linalg_vector_norm", vector_norm);
}

}  // namespace torch_vk::reduction_ops
