// The QR factorisation, and the operators on its packed form.
#include <ATen/native/BatchLinearAlgebra.h>

#include "backend/operators/registration.h"
#include "ops/linalg/common/householder.h"

namespace torch_vk::qr_ops {
namespace {

using namespace linalg;

void geqrf(const at::Tensor& a, const at::Tensor& taus) {
  check_factorable("geqrf", a);
  as_vectors(taus).copy_(factor_qr(as_matrices(a)));
}

at::Tensor& orgqr(at::Tensor& packed, const at::Tensor& taus) {
  check_factorable("householder_product", packed);
  const at::Tensor a = as_matrices(packed);
  a.copy_(form_q(a, batched_like(taus, packed, 1), a.size(2)));
  return packed;
}

void ormqr(const at::Tensor& packed, const at::Tensor& taus, const at::Tensor& other, bool left,
           bool adjoint) {
  check_factorable("ormqr", packed);
  const at::Tensor c = as_matrices(other);
  multiply_by_q(batched_like(packed, other), batched_like(taus, other, 1).slice(1, 0, packed.size(-1)),
                left ? c : c.mH(), adjoint == left);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(at::native::geqrf_stub, geqrf);
  set_stub(at::native::orgqr_stub, orgqr);
  set_stub(at::native::ormqr_stub, ormqr);
  structured<at::native::structured_linalg_qr_out, 2>(m, "linalg_qr");
  shared_kernels(m, {"geqrf", "geqrf.a", "ormqr", "ormqr.out", "linalg_householder_product",
                     "linalg_householder_product.out"});
}

}  // namespace torch_vk::qr_ops
