// A weight as a direction `v` and a length `g`, which has one element for each place along `dim`.
#include "backend/operators/registration.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::weight_norm_ops {
namespace {

using at::Tensor;

class Slices : public Reduce {
 public:
  Slices(const char* name, const Tensor& v, int64_t dim)
      : Reduce(name, v, ~dim_set(dim, v.dim())), sizes_(v.dim(), 1) {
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
  const Output saved = slices.output(slices.per_slice(norms));
  slices.run(
      Fold::sum(v.scalar_type()), [&] { return Values{square(x)}; },
      [&](const Values& sum) { saved.store(sqrt(sum[0])); });

  Map map(slices.name(), v);
  const Value direction = map.input(v);
  const Value length = map.input(slices.per_slice(g));
  const Value norm = map.input(slices.per_slice(norms));
  const Output y = map.output(weight);
  map.run([&] { y.store(direction * (length / norm)); });
  return {weight, norms};
}

// For each slice, the gradient's part along the direction.
Tensor outward_parts(Slices& slices, const Tensor& grad_weight, const Tensor& v, const Tensor& g,
                     const Tensor& norms) {
  Tensor parts = g.new_empty(g.sizes(), compute_type(v.scalar_type()));
  const Value x = slices.input(v);
  const Value grad = slices.input(grad_weight);
  const Value norm = slices.input(slices.per_slice(norms));
  const Output part = slices.output(slices.per_slice(parts));
  slices.run(
      Fold::sum(v.scalar_type()), [&] { return Values{grad * x}; },
      [&](const Values& sum) { part.store(sum[0] / norm); });
  return parts;
}

std::tuple<Tensor, Tensor> weight_norm_backward(const Tensor& grad_weight, const Tensor& v, const Tensor& g,
                                                const Tensor& norms, int64_t dim) {
  Slices slices("weight_norm_backward", v, dim);
  const Tensor parts = outward_parts(slices, grad_weight, v, g, norms);
  const Tensor grad_v = v.new_empty(v.sizes());
  Map map(slices.name(), v);
  const Value x = map.input(v);
  const Value grad = map.input(grad_weight);
  const Value length = map.input(slices.per_slice(g));
  const Value norm = map.input(slices.per_slice(norms));
  const Value outward = map.input(slices.per_slice(parts));
  const Output y = map.output(grad_v);
  map.run([&] { y.store(length / norm * (grad - x * (outward / norm))); });
  return {grad_v, parts.to(g.dtype())};
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  m.impl("_weight_norm_interface", weight_norm);
  m.impl("_weight_norm_interface_backward", weight_norm_backward);
}

}  // namespace torch_vk::weight_norm_ops
