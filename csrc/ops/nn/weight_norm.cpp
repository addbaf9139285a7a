// A weight as a direction `v` and a length `g`, which has one element for each place along `dim`.
#include "backend/registration.h"
#include "engines/rows.h"

namespace torch_vk::weight_norm_ops {
namespace {

using at::Tensor;

class Slices : public Rows {
 public:
  Slices(const char* name, const Tensor& v, int64_t dim)
      : Rows(name, v, ~dim_set(dim, v.dim())), sizes_(v.dim(), 1) {
    check_dtype(name, v.scalar_type(), kFloats);
    const int64_t count = v.size(dim);
    sizes_[c10::maybe_wrap_dim(dim, v.dim())] = count;
  }

  Tensor per_slice(const Tensor& numbers) const { return numbers.reshape(sizes_); }

 private:
  c10::DimVector sizes_;
};

std::tuple<Tensor, Tensor> weight_norm(const Tensor& v, const Tensor& g, int64_t dim) {
  Slices slices("weight_norm", v, dim);
  const Tensor weight = v.new_empty(v.sizes());
  const Tensor norms = g.new_empty(g.sizes(), compute_type(g.scalar_type()));
  const Value x = slices.input(v);
  const Value length = slices.input(slices.per_slice(g));
  const Output y = slices.output(weight);
  const Output saved = slices.output(slices.per_slice(norms));
  slices.run([&] {
    const Value norm = sqrt(slices.sum(x.type(), [&] { return square(x); }));
    const Value factor = length / norm;
    slices.once([&] { saved.store(norm); });
    slices.each([&] { y.store(x * factor); });
  });
  return {weight, norms};
}

std::tuple<Tensor, Tensor> weight_norm_backward(const Tensor& grad_weight, const Tensor& v, const Tensor& g,
                                                const Tensor& norms, int64_t dim) {
  Slices slices("weight_norm_backward", v, dim);
  const Tensor grad_v = v.new_empty(v.sizes());
  const Tensor grad_g = g.new_empty(g.sizes());
  const Value x = slices.input(v);
  const Value grad = slices.input(grad_weight);
  const Value length = slices.input(slices.per_slice(g));
  const Value norm = slices.input(slices.per_slice(norms));
  const Output to_direction = slices.output(grad_v);
  const Output to_length = slices.output(slices.per_slice(grad_g));
  slices.run([&] {
    const Value outward = slices.sum(x.type(), [&] { return grad * x; }) / norm;
    const Value factor = length / norm;
    const Value share = outward / norm;
    slices.once([&] { to_length.store(outward); });
    slices.each([&] { to_direction.store(factor * (grad - x * share)); });
  });
  return {grad_v, grad_g};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_weight_norm_interface", weight_norm);
  m.impl("_weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace torch_vk::weight_norm_ops
