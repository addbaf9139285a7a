// Matrix and vector products.
#include <ATen/ExpandUtils.h>

#include "backend/operators/overlap.h"
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/matmul/matmul.h"
#include "engines/rowwise/reduce.h"
#include "ops/linalg/products/halved_product.h"

namespace torch_vk::products_ops {
namespace {

namespace meta = at::meta;

// out = beta * bias + alpha * product. With beta = 0 the bias is not read, so its NaNs do not spread.
struct Scaling {
  at::Tensor bias;
  c10::Scalar beta = 0;
  c10::Scalar alpha = 1;
};

class Epilogue {
 public:
  Epilogue(Launch& launch, const Scaling& scaling, ScalarType dtype)
      : biased_(launch.specialize(scaling.beta.toComplexDouble() != 0.0)),
        plain_(launch.specialize(scaling.alpha.equal(1) && (!biased_ || scaling.beta.equal(1)))),
        beta_(launch.scalar(scaling.beta, compute_type(dtype))),
        alpha_(launch.scalar(scaling.alpha, compute_type(dtype))) {}

  bool biased() const { return biased_; }

  Value operator()(Value product, Value bias) const {
    if (!plain_) product = alpha_ * product;
    return !biased_ ? product : product + (plain_ ? bias : beta_ * bias);
  }

 private:
  bool biased_;
  bool plain_;
  Value beta_;
  Value alpha_;
};

void check_factors(const char* name, const at::Tensor& left, const at::Tensor& right) {
  TORCH_CHECK(left.dtype() == right.dtype(), name, ": expected both factors to have the same dtype, but got ",
              left.scalar_type(), " and ", right.scalar_type());
  check_dtype(name, left.scalar_type(), kNumbers);
}

// A tensor broadcast to (batch, row, column).
Array batched(Launch& launch, const at::Tensor& tensor) {
  if (!launch.specialize(tensor.defined())) return {};
  Values strides;
  for (int64_t dim = -3; dim < 0; ++dim) {
    const bool moves = -dim <= tensor.dim() && tensor.size(dim) != 1;
    strides.push_back(launch.index(moves ? tensor.stride(dim) : 0));
  }
  return {launch.pointer(tensor, false), 0, {}, strides};
}

void multiply(const char* name, const at::Tensor& left, const at::Tensor& right, const Scaling& scaling,
              const at::Tensor& out, ScalarType factor_dtype) {
  Matmul matmul(name, out.device(), factor_dtype);
  const Epilogue finish(matmul, scaling, left.scalar_type());
  const Array bias = batched(matmul, finish.biased() ? scaling.bias : at::Tensor());
  const auto epilogue = [&](Value batch, Value row, Value column, Value sum) {
    return finish(sum, bias.defined() ? bias.load({batch, row, column}) : Value());
  };
  if (may_round_to_halves(matmul, left, right)) {
    multiply_in_halves(matmul, *apart_from(out, left), *apart_from(out, right), out, epilogue);
  } else {
    matmul.run(*apart_from(out, left), *apart_from(out, right), out, epilogue);
  }
}

// For a dot product, and on a software renderer, a reduction is faster than the thin kernel.
void multiply_by_vector(const char* name, const at::Tensor& left, const at::Tensor& vector,
                        const Scaling& scaling, const at::Tensor& out) {
  check_factors(name, left, vector);
  Reduce reduce(name, left, dim_set(-1, left.dim()));
  const Epilogue finish(reduce, scaling, left.scalar_type());
  const Value a = reduce.input(*apart_from(out, left));
  const Value b = reduce.input(*apart_from(out, vector));
  const Value bias = reduce.input(finish.biased() ? reduce.kept(scaling.bias) : at::Tensor());
  const Output y = reduce.output(reduce.kept(out));
  reduce.run(
      Fold::sum(left.scalar_type()), [&] { return Values{a * b}; },
      [&](const Values& sum) { y.store(finish(sum[0], bias)); });
}

void mm(const at::Tensor& left, const at::Tensor& right, const at::Tensor& out) {
  check_factors("mm", left, right);
  multiply("mm", left, right, {}, out, left.scalar_type());
}

void addmm(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right, const c10::Scalar& beta,
           const c10::Scalar& alpha, const at::Tensor& out) {
  TORCH_CHECK(at::is_expandable_to(bias.sizes(), out.sizes()), "addmm: a bias of shape ", bias.sizes(),
              " does not broadcast to ", out.sizes());
  check_factors("addmm", left, right);
  multiply("addmm", left, right, {bias, beta, alpha}, out, left.scalar_type());
}

void addmm_activation(const at::Tensor& bias, const at::Tensor& left, const at::Tensor& right,
                      const c10::Scalar& beta, const c10::Scalar& alpha, bool use_gelu, at::Tensor out) {
  addmm(bias, left, right, beta, alpha, out);
  use_gelu ? at::gelu_(out) : at::relu_(out);
}

at::Tensor int_mm(const at::Tensor& left, const at::Tensor& right) {
  TORCH_CHECK(left.dim() == 2 && right.dim() == 2 && left.size(1) == right.size(0),
              "_int_mm: cannot multiply shapes ", left.sizes(), " and ", right.sizes());
  const bool unsigned_left = left.scalar_type() == c10::kByte;
  TORCH_CHECK((unsigned_left || left.scalar_type() == c10::kChar) && right.scalar_type() == c10::kChar,
              "_int_mm: expected an int8 or uint8 factor and an int8 one, but got ", left.scalar_type(),
              " and ", right.scalar_type());
  at::Tensor out = new_tensor({left.size(0), right.size(1)}, c10::kInt, left.device());
  multiply("_int_mm", left, right, {}, out, unsigned_left ? c10::kShort : c10::kChar);
  return out;
}

void addmv(const at::Tensor& bias, const at::Tensor& matrix, const at::Tensor& vector,
           const c10::Scalar& beta, const c10::Scalar& alpha, const at::Tensor& out) {
  if (!Launch("addmv", out.device()).plans_for_gpu())
    return multiply_by_vector("addmv", matrix, vector, {bias, beta, alpha}, out);
  check_factors("addmv", matrix, vector);
  multiply("addmv", vector.unsqueeze(0), matrix.t(), {bias, beta, alpha}, out.unsqueeze(0),
           matrix.scalar_type());
}

at::Tensor inner_product(const at::Tensor& self, const at::Tensor& other) {
  TORCH_CHECK(self.dim() == 1 && other.dim() == 1, "1D tensors expected, but got ", self.dim(), "D and ",
              other.dim(), "D tensors");
  TORCH_CHECK(self.numel() == other.numel(), "dot: inconsistent tensor size, ", self.numel(), " and ",
              other.numel());
  at::Tensor out = new_tensor({}, self.scalar_type(), self.device());
  multiply_by_vector("dot", self, other, {}, out);
  return out;
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured_mm>(m, "mm", mm);
  structured<meta::structured_bmm>(m, "bmm", mm);
  structured<meta::structured_addmm>(m, "addmm", addmm);
  structured<meta::structured_baddbmm>(m, "baddbmm", addmm);
  structured<meta::structured_addmv>(m, "addmv", addmv);
  structured<meta::structured__addmm_activation>(m, "_addmm_activation", addmm_activation);
  unstructured(m, "_int_mm", int_mm);
  m.impl("dot", inner_product);
  m.impl("vdot",
         [](const at::Tensor& self, const at::Tensor& other) { return inner_product(self.conj(), other); });
  shared_kernels(m, {"addbmm", "addbmm_", "addbmm.out"});
}

}  // namespace torch_vk::products_ops
