// Running sums and products.
#include "backend/registration.h"
#include "launch/scan.h"

namespace torch_vk::cumulative_ops {
namespace {

void accumulate(const char* name, const Fold& fold, const at::Tensor& self, int64_t dim,
                const at::Tensor& out) {
  check_dtype(name, out.scalar_type(), kNumbers);
  Scan scan(name, self, dim);
  const Value x = scan.input(self, out.scalar_type());
  const Output y = scan.output(out);
  scan.run(fold, [&] { return Values{x}; }, [&](const Values& so_far) { y.store(so_far[0]); });
}

void cumsum(const at::Tensor& self, int64_t dim, std::optional<ScalarType> /*dtype*/, const at::Tensor& out) {
  accumulate("cumsum", Fold::sum(out.scalar_type()), self, dim, out);
}

void cumprod(const at::Tensor& self, int64_t dim, std::optional<ScalarType> /*dtype*/,
             const at::Tensor& out) {
  accumulate("cumprod", {out.scalar_type(), [](Value a, Value b) { return a * b; }}, self, dim, out);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<at::meta::structured_cumsum>(m, "cumsum", cumsum);
  structured<at::meta::structured_cumprod>(m, "cumprod", cumprod);
}

}  // namespace torch_vk::cumulative_ops
