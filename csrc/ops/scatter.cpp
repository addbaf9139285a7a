// Writing a tensor at indices along one dim.
#include "launch/scatter.h"

#include <ATen/native/TensorAdvancedIndexing.h>

#include "backend/registration.h"
#include "ops/indexing.h"

namespace torch_vk::scatter_ops {
namespace {

namespace native = at::native;

using at::Tensor;
using native::ReductionType;

Value plus(Value a, Value b) { return a + b; }

Fold::Binary combiner(ReductionType reduction) {
  switch (reduction) {
    case ReductionType::MAX:
      return maximum;
    case ReductionType::MIN:
      return minimum;
    case ReductionType::PROD:
      return [](Value a, Value b) { return a * b; };
    default:
      return plus;  // PyTorch divides a mean's sum afterwards
  }
}

Scatter scatter_of(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  const Tensor places = at::atleast_1d(index);
  dim = c10::maybe_wrap_dim(dim, self.dim());
  return {"scatter", cropped(self, places.sizes(), dim), dim, places, cropped(source, places.sizes())};
}

Scatter scatter_of(const Tensor& self, int64_t dim, const Tensor& index, const c10::Scalar& value) {
  return scatter_of(self, dim, index, at::scalar_tensor(value, self.options()).expand(index.sizes()));
}

template <class Source>
void scatter(const Tensor& self, int64_t dim, const Tensor& index, const Source& source) {
  scatter_of(self, dim, index, source).assign();
}

template <class Source>
void scatter_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Source& source,
                    const ReductionType& reduction) {
  const bool compares = reduction == ReductionType::MAX || reduction == ReductionType::MIN;
  check_dtype("scatter_reduce", self.scalar_type(), compares ? kOrdered : kAll);
  scatter_of(self, dim, index, source).run(combiner(reduction));
}

void scatter_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  scatter_of(self, dim, index, source).run(plus);
}

// Slices of `source` go to the slices of a copy of `self` that a vector of indices names.
Scatter slices_of(const char* name, const Tensor& self, int64_t dim, const Tensor& index,
                  const Tensor& source, const Tensor& out) {
  out.copy_(self);
  dim = c10::maybe_wrap_dim(dim, self.dim());
  const Tensor target = at::atleast_1d(out);
  return {name, target, dim, along_dim(index, dim, target.dim()), at::atleast_1d(source)};
}

void index_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
               const c10::Scalar& alpha, const Tensor& out) {
  const bool plain = alpha.toComplexDouble() == 1.0;
  slices_of("index_add", self, dim, index,
            plain ? source : source * at::scalar_tensor(alpha, source.scalar_type()), out)
      .run(plus);
}

void index_copy(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                const Tensor& out) {
  slices_of("index_copy", self, dim, index, source, out).assign();
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  set_stub(native::scatter_stub, scatter<Tensor>);
  set_stub(native::scatter_fill_stub, scatter<c10::Scalar>);
  set_stub(native::scatter_add_stub, scatter_add);
  set_stub(native::scatter_reduce_stub, scatter_reduce<Tensor>);
  set_stub(native::scatter_reduce_two_stub, scatter_reduce<Tensor>);
  set_stub(native::scatter_scalar_reduce_stub, scatter_reduce<c10::Scalar>);
  structured<native::structured_scatter_src_out>(m, "scatter.src");
  structured<native::structured_scatter_value_out>(m, "scatter.value");
  structured<native::structured_scatter_reduce_out>(m, "scatter.reduce");
  structured<native::structured_scatter_value_reduce_out>(m, "scatter.value_reduce");
  structured<native::structured_scatter_add>(m, "scatter_add");
  structured<native::structured_scatter_reduce_two>(m, "scatter_reduce.two");
  structured<at::meta::structured_index_add>(m, "index_add", index_add);
  structured<at::meta::structured_index_copy>(m, "index_copy", index_copy);
}

}  // namespace torch_vk::scatter_ops
