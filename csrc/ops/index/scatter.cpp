// Writing a tensor at indices along one dim.
#include "engines/ordering/scatter.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/native/TensorAdvancedIndexing.h>

#include "backend/operators/overlap.h"
#include "backend/operators/registration.h"
#include "ops/index/indexing.h"

at::Tensor torch_vk::tally(const char* name, const at::Tensor& index, int64_t size,
                           const at::Tensor& weights) {
  const at::Tensor source =
      weights.defined() ? weights : at::ones({}, index.options().dtype(c10::kLong)).expand(index.sizes());
  at::Tensor totals = at::zeros({size}, source.options());
  Scatter{name, totals, 0, index, source}.add();
  return totals;
}

namespace torch_vk::scatter_ops {
namespace {

namespace native = at::native;

using at::Tensor;
using native::ReductionType;

Scatter scatter_of(const char* name, const Tensor& self, int64_t dim, const Tensor& index,
                   const Tensor& source) {
  const Tensor places = at::atleast_1d(index);
  dim = c10::maybe_wrap_dim(dim, self.dim());
  return {name, cropped(self, places.sizes(), dim), dim, places, cropped(source, places.sizes())};
}

Scatter scatter_of(const char* name, const Tensor& self, int64_t dim, const Tensor& index,
                   const c10::Scalar& value) {
  return scatter_of(name, self, dim, index, at::full({}, value, self.options()).expand(index.sizes()));
}

template <class Source>
void scatter(const Tensor& self, int64_t dim, const Tensor& index, const Source& source) {
  scatter_of("scatter", self, dim, index, source).assign();
}

template <class Source>
void scatter_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Source& source,
                    const ReductionType& reduction) {
  const Scatter job = scatter_of("scatter_reduce", self, dim, index, source);
  if (reduction == ReductionType::MAX || reduction == ReductionType::MIN) {
    check_dtype(job.name, self.scalar_type(), kOrdered);
    job.run(reduction == ReductionType::MAX ? maximum : minimum);
  } else if (reduction == ReductionType::PROD) {
    job.run(times);
  } else {
    job.add_in_any_order();  // PyTorch divides a mean's sum afterwards
  }
}

void scatter_add(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  scatter_of("scatter_add", self, dim, index, source).add_in_any_order();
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
      .add_in_any_order();
}

void index_copy(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                const Tensor& out) {
  slices_of("index_copy", self, dim, index, source, out).assign();
}

void index_reduce(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                  std::string_view reduction, bool include_self, const Tensor& out) {
  check_dtype("index_reduce", self.scalar_type(), kRealNumbers);
  const Scatter job = slices_of("index_reduce", self, dim, index, source, out);
  const Tensor places = checked_places(job.name, job.index, job.target.size(job.dim));
  job.target.scatter_reduce_(job.dim, places.expand(job.source.sizes()), job.source, reduction, include_self);
}

template <class Filler>
Tensor& index_fill(Tensor& self, int64_t dim, const Tensor& index, const Filler& filler) {
  TORCH_CHECK_INDEX(index.scalar_type() == c10::kLong, "index_fill_(): Expected dtype int64 for index.");
  TORCH_CHECK(index.dim() <= 1, "index_fill_(): Index has to be a vector/scalar");
  warn_if_expanded("index_fill_", self);
  at::assert_no_overlap(self, index);
  dim = c10::maybe_wrap_dim(dim, self.dim());
  const Tensor target = at::atleast_1d(self);
  c10::DimVector shape(target.sizes());
  shape[dim] = index.numel();
  Map map("index_fill", self.device(), shape);
  const Value value = filler_of(map, filler, self);
  const Value given = map.input(along_dim(*apart_from(self, index), dim, target.dim()));
  const Array line = map.writes(target, dim);
  map.run([&] {
    const CheckedIndex place = check_index(given, line.size(0), Negatives::kWrap);
    when(place.valid, [&] { line.store(place.index, value); });
  });
  return self;
}

Tensor& put(Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  TORCH_CHECK(index.scalar_type() == c10::kLong, "put_(): Expected a long tensor for index, but got ",
              index.scalar_type());
  TORCH_CHECK(self.dtype() == source.dtype(),
              "put_(): self and source expected to have the same dtype, but got ", self.scalar_type(),
              " and ", source.scalar_type());
  TORCH_CHECK_INDEX(source.numel() == index.numel(),
                    "put_(): Expected source and index to have the same number of elements, but got ",
                    source.numel(), " and ", index.numel());
  TORCH_CHECK_INDEX(self.numel() > 0 || index.numel() == 0,
                    "put_(): Tried to put elements into an empty tensor");
  at::assert_no_internal_overlap(self);
  at::assert_no_overlap(self, index);
  at::assert_no_overlap(self, source);
  const Tensor flat = self.reshape(-1);
  const Scatter job{"put", flat, 0, index.reshape(-1), source.reshape(-1), Negatives::kWrap};
  accumulate ? job.add() : job.assign();
  return flat.is_alias_of(self) ? self : self.copy_(flat.view(self.sizes()));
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
  structured<at::meta::structured_index_reduce>(m, "index_reduce", index_reduce);
  m.impl("index_fill_.int_Scalar", index_fill<c10::Scalar>);
  m.impl("index_fill_.int_Tensor", index_fill<Tensor>);
  m.impl("put_", put);
}

}  // namespace torch_vk::scatter_ops
