// The largest and smallest elements, and where they are. NaN beats every number; among equals the first wins.
#include <ATen/native/ReduceAllOps.h>

#include "backend/operators/registration.h"
#include "ops/reduce/reduction.h"

namespace torch_vk::extremes_ops {
namespace {

namespace meta = at::meta;

template <bool kLargest>
void extreme(const at::Tensor& self, c10::IntArrayRef dims, bool /*keepdim*/, const at::Tensor& out) {
  const char* const name = kLargest ? "max" : "min";
  check_dtype(name, self.scalar_type(), kOrdered);
  fold_into(name, {out.scalar_type(), kLargest ? maximum : minimum}, self, reduced_dims(self, dims), out);
}

template <bool kLargest>
void extreme_of_all(at::Tensor& out, const at::Tensor& self) {
  extreme<kLargest>(self, {}, false, out);
}

void both_extremes(const at::Tensor& self, std::optional<int64_t> dim, bool keepdim,
                   const at::Tensor& smallest, const at::Tensor& largest) {
  const c10::IntArrayRef dims = dim ? c10::IntArrayRef(*dim) : c10::IntArrayRef();
  extreme<false>(self, dims, keepdim, smallest);
  extreme<true>(self, dims, keepdim, largest);
}

template <bool kLargest>
void locate(const at::Tensor& self, std::optional<int64_t> dim, bool /*keepdim*/, const at::Tensor& values,
            const at::Tensor& indices) {
  Reduce reduce(kLargest ? "argmax" : "argmin", self, dim ? dim_set(*dim, self.dim()) : DimSet().set());
  check_dtype(reduce.name(), self.scalar_type(), kOrdered);
  const Value x = reduce.input(self);
  const Value position = reduce.position_in_row();
  const Output value = reduce.output(reduce.kept(values));
  const Output index = reduce.output(reduce.kept(indices));
  reduce.run(
      Fold::locating(self.scalar_type(), kLargest, reduce.length()), [&] { return Values{x, position}; },
      [&](const Values& best) {
        value.store(best[0]);
        index.store(best[1]);
      });
}

template <bool kLargest>
void locate_only(const at::Tensor& self, std::optional<int64_t> dim, bool keepdim,
                 const at::Tensor& indices) {
  check_dtype(kLargest ? "argmax" : "argmin", self.scalar_type(), kRealNumbers);
  locate<kLargest>(self, dim, keepdim, {}, indices);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  structured<meta::structured_amax>(m, "amax", extreme<true>);
  structured<meta::structured_amin>(m, "amin", extreme<false>);
  structured<meta::structured_aminmax, 2>(m, "aminmax", both_extremes);
  structured<meta::structured_max_dim, 2>(m, "max.dim", locate<true>);
  structured<meta::structured_min_dim, 2>(m, "min.dim", locate<false>);
  structured<meta::structured_argmax>(m, "argmax", locate_only<true>);
  structured<meta::structured_argmin>(m, "argmin", locate_only<false>);
  set_stub(at::native::max_all_stub, extreme_of_all<true>);
  set_stub(at::native::min_all_stub, extreme_of_all<false>);
  shared_kernels(m, {"max", "max.unary_out", "min", "min.unary_out", "_aminmax", "_aminmax.dim"});
}

}  // namespace torch_vk::extremes_ops
