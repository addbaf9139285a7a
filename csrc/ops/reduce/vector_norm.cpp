// The p-norms of vectors along dims.
#include <ATen/native/Normalization.h>

#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "ops/reduce/reduction.h"

namespace torch_vk::vector_norm_ops {
namespace {

namespace meta = at::meta;

void vector_norm(const at::Tensor& self, const c10::Scalar& order, at::OptionalIntArrayRef dims,
                 bool /*keepdim*/, std::optional<ScalarType> dtype, const at::Tensor& out) {
  enum Kind : uint8_t { kCount, kOne, kTwo, kExtreme, kOther };
  const double p = order.toDouble();
  TORCH_CHECK(
      p >= 0 || self.numel() > 0 || out.numel() == 0, "norm: the ", p,
      " norm of an empty dimension cannot be computed, because the operation does not have an identity");
  const ScalarType type = c10::toRealValueType(compute_type(out.scalar_type()));
  Reduce reduce("linalg_vector_norm", self, reduced_dims(self, dims));
  // Of one element, every norm but the count is its magnitude, and squaring it could overflow.
  const Kind kind = reduce.specialize(p == 0                           ? kCount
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

void norm_as(const at::Tensor& self, at::OptionalScalarRef order, c10::IntArrayRef dims, bool keepdim,
             ScalarType dtype, const at::Tensor& out) {
  vector_norm(self, order.has_value() ? order.get() : 2, dims, keepdim, dtype, out);
}

void norm(const at::Tensor& self, at::OptionalScalarRef order, c10::IntArrayRef dims, bool keepdim,
          const at::Tensor& out) {
  norm_as(self, order, dims, keepdim, self.scalar_type(), out);
}

void renorm_factor(at::TensorIteratorBase& iter, double max_norm) {
  const ScalarType type =
      c10::toRealValueType(iter.input_dtype());  // a complex tensor's norms come as complex
  Map map("renorm", iter.output_base());
  const Value norm = map.input(iter.input_base(), type);
  const Value limit = map.cast_scalar(max_norm, type);
  const Output y = map.output(iter.output_base());
  map.run([&] { y.store(select(norm > limit, limit / (norm + 1e-7), 1)); });
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured_linalg_vector_norm>(m, "linalg_vector_norm", vector_norm);
  structured<meta::structured_norm_ScalarOpt_dim>(m, "norm.ScalarOpt_dim", norm);
  structured<meta::structured_norm_ScalarOpt_dim_dtype>(m, "norm.ScalarOpt_dim_dtype", norm_as);
  set_stub(at::native::renorm_scale_factor_stub, renorm_factor);
  structured<at::native::structured_renorm_out>(m, "renorm");
}

}  // namespace torch_vk::vector_norm_ops
