// Comparisons, and the operators that choose by one.
#include <ATen/native/BinaryOps.h>
#include <ATen/native/TensorCompare.h>

#include "engines/elementwise/pointwise.h"
#include "ops/pointwise/half_scalars.h"

namespace torch_vk::compare_ops {
namespace {

namespace meta = at::meta;
namespace native = at::native;

using Iterator = at::TensorIteratorBase;

// The scalar form's meta function has made its number an operand already.
template <class WithTensor, class WithScalar>
void comparison(torch::Library& m, const char* name, Dtypes dtypes, PointwiseFormula formula) {
  const auto kernel = [op = Pointwise{name, dtypes, formula}](Iterator& iter, const auto&... /*operands*/) {
    op(iter);
  };
  structured<WithTensor>(m, (name + std::string(".Tensor")).c_str(), kernel);
  structured<WithScalar>(m, (name + std::string(".Scalar")).c_str(), kernel);
}

const Pointwise kMaximum{"maximum", kOrdered, maximum};
const Pointwise kMinimum{"minimum", kOrdered, minimum};
const Pointwise kClamp{"clamp", kRealNumbers, clamp};

void clamp_to_scalars(Iterator& iter, const at::Tensor& /*self*/, at::OptionalScalarRef low,
                      at::OptionalScalarRef high) {
  const auto bound = [&](at::OptionalScalarRef it) { return rounded_to(iter.common_dtype(), it.get()); };
  if (low && high) return kClamp(iter, {bound(low), bound(high)});
  (low ? kMaximum : kMinimum)(iter, bound(low ? low : high));
}

void clamp_to_tensors(Iterator& iter, const at::Tensor& /*self*/, at::OptionalTensorRef low,
                      at::OptionalTensorRef high) {
  (low && high ? kClamp : low ? kMaximum : kMinimum)(iter);
}

void where(at::TensorIterator& iter) {
  Map map("where", iter.output_base());
  const Value condition = map.input(*input_of(iter, 0));
  const Value if_true = map.input(bits(*input_of(iter, 1)));
  const Value if_false = map.input(bits(*input_of(iter, 2)));
  const Output out = map.output(bits(iter.output_base()));
  map.run([&] { out.store(select(condition, if_true, if_false)); });
}

bool equal(const at::Tensor& self, const at::Tensor& other) {
  TORCH_CHECK(self.device() == other.device(),
              "equal: Expected all tensors to be on the same device, but found ", self.device(), " and ",
              other.device());
  return self.sizes() == other.sizes() && self.eq(other).all().item<bool>();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  comparison<meta::structured_eq_Tensor, meta::structured_eq_Scalar>(m, "eq", kAll,
                                                                     [](Value a, Value b) { return a == b; });
  comparison<meta::structured_ne_Tensor, meta::structured_ne_Scalar>(m, "ne", kAll,
                                                                     [](Value a, Value b) { return a != b; });
  comparison<meta::structured_lt_Tensor, meta::structured_lt_Scalar>(m, "lt", kOrdered,
                                                                     [](Value a, Value b) { return a < b; });
  comparison<meta::structured_le_Tensor, meta::structured_le_Scalar>(m, "le", kOrdered,
                                                                     [](Value a, Value b) { return a <= b; });
  comparison<meta::structured_gt_Tensor, meta::structured_gt_Scalar>(m, "gt", kOrdered,
                                                                     [](Value a, Value b) { return a > b; });
  comparison<meta::structured_ge_Tensor, meta::structured_ge_Scalar>(m, "ge", kOrdered,
                                                                     [](Value a, Value b) { return a >= b; });
  m.impl("equal", equal);

  pointwise(native::logical_and_stub, {"logical_and", kAll, [](Value a, Value b) { return a && b; }});
  pointwise(native::logical_or_stub, {"logical_or", kAll, [](Value a, Value b) { return a || b; }});
  pointwise(native::logical_xor_stub, {"logical_xor", kAll, [](Value a, Value b) { return (!a) != (!b); }});
  set_stub(native::where_kernel, where);
  shared_kernels(m, {"logical_and.out", "logical_or.out", "logical_xor.out", "where.self", "where.self_out"});

  pointwise<meta::structured_maximum>(m, "maximum", kMaximum);
  pointwise<meta::structured_minimum>(m, "minimum", kMinimum);
  pointwise<meta::structured_fmax>(m, "fmax", kOrdered,
                                   [](Value a, Value b) { return select(isnan(a) || a < b, b, a); });
  pointwise<meta::structured_fmin>(m, "fmin", kOrdered,
                                   [](Value a, Value b) { return select(isnan(a) || b < a, b, a); });
  structured<meta::structured_clamp_min>(m, "clamp_min",
                                         [](Iterator& iter, const at::Tensor& self, const c10::Scalar& low) {
                                           clamp_to_scalars(iter, self, low, {});
                                         });
  structured<meta::structured_clamp_max>(m, "clamp_max",
                                         [](Iterator& iter, const at::Tensor& self, const c10::Scalar& high) {
                                           clamp_to_scalars(iter, self, {}, high);
                                         });
  pointwise<meta::structured_clamp_min_Tensor>(m, "clamp_min.Tensor", kMaximum);
  pointwise<meta::structured_clamp_max_Tensor>(m, "clamp_max.Tensor", kMinimum);
  structured<meta::structured_clamp>(m, "clamp", clamp_to_scalars);
  structured<meta::structured_clamp_Tensor>(m, "clamp.Tensor", clamp_to_tensors);
}

}  // namespace torch_vk::compare_ops
