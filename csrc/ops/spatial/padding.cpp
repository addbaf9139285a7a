// Padding by reflection and by replication. Negative amounts crop.
#include <ATen/native/Padding.h>

#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "ops/spatial/windows.h"

namespace torch_vk::padding_ops {
namespace {

using namespace spatial;

enum Mode : uint8_t { kReflect, kReplicate };

const char* name_of(Mode mode) { return mode == kReflect ? "reflection_pad" : "replication_pad"; }

// `padding` has a pair for each dim, from the last one backwards.
int64_t before(c10::IntArrayRef padding, const at::Tensor& tensor, int64_t dim) {
  return padding[2 * (tensor.dim() - 1 - dim)];
}

c10::DimVector padded_dims(c10::IntArrayRef padding, const at::Tensor& tensor) {
  c10::DimVector dims(padding.size() / 2);
  std::iota(dims.begin(), dims.end(), tensor.dim() - std::ssize(dims));
  return dims;
}

c10::DimVector padded_sizes(Mode mode, const at::Tensor& self, c10::IntArrayRef padding) {
  check_dtype(name_of(mode), self.scalar_type(), kNumbers);
  c10::DimVector sizes(self.sizes());
  for (const int64_t dim : padded_dims(padding, self)) {
    const c10::IntArrayRef pair = padding.slice(2 * (self.dim() - 1 - dim), 2);
    TORCH_CHECK(mode == kReplicate || std::ranges::max(pair) < sizes[dim], name_of(mode),
                ": Padding size should be less than the corresponding input dimension, but got padding ",
                pair, " at dimension ", dim, " of input ", self.sizes());
    sizes[dim] += pair[0] + pair[1];
  }
  return sizes;
}

at::Tensor like_input(const at::Tensor& self, c10::IntArrayRef sizes, int rank) {
  return new_tensor(sizes, self.scalar_type(), self.device(),
                    self.dim() == rank + 2 ? self.suggest_memory_format() : c10::MemoryFormat::Contiguous);
}

template <Mode kMode>
void pad(const at::Tensor& self, c10::IntArrayRef padding, const at::Tensor& out) {
  const c10::DimVector dims = padded_dims(padding, self);
  Map map(name_of(kMode), out);
  const Array x = map.reads(self, dims);
  const Output y = map.output(out);
  Values positions;
  Values shifts;
  for (const int64_t dim : dims) {
    positions.push_back(map.coordinate(dim));
    shifts.push_back(map.index(before(padding, self, dim)));
    map.will_reach(2 * self.size(dim));
  }
  map.run([&] {
    Values source;
    for (size_t axis = 0; axis < positions.size(); ++axis) {
      const Value place = positions[axis] - shifts[axis];
      const Value end = x.size(axis) - 1;
      source.push_back(kMode == kReflect ? end - abs(end - abs(place)) : clamp(place, 0, end));
    }
    y.store(x.load(source));
  });
}

// Sums the copies of each element along one dim, of which there are at most `most`.
void sum_copies(Mode mode, const at::Tensor& grad, const at::Tensor& out, int64_t dim, int64_t amount,
                int64_t most) {
  Stencil stencil(name_of(mode), out, most);
  const Array dy = stencil.reads(grad);
  const Array dx = stencil.writes(out);
  const Value shift = stencil.index(amount);
  stencil.will_reach(2 * out.size(dim) + std::abs(amount));
  stencil.specialize(mode);
  stencil.specialize(dim);
  stencil.sum(grad.scalar_type(), [&](Coordinates at) {
    const Value i = at[dim];
    const Value end = dx.size(dim) - 1;
    const Range run{select(i == 0, 0, maximum(i + shift, 0)),
                    select(i == end, dy.size(dim), minimum(i + shift + 1, dy.size(dim)))};
    return Sum{{mode == kReflect ? Range{0, 3} : run},
               [=](Coordinates copy) {
                 Place place{join(at, {}), true};
                 Value& position = place.coordinates[dim];
                 position = copy[0];
                 if (mode == kReflect) {
                   position = shift + select(copy[0] == 1, i, select(copy[0] == 0, -i, 2 * end - i));
                   place.exists =
                       position >= 0 && position < dy.size(dim) && (copy[0] == 1 || position != shift + i);
                 }
                 return place.load(dy, {});
               },
               [=](Value sum) { dx.store(at, sum); }};
  });
}

void unpad(Mode mode, const at::Tensor& grad, const at::Tensor& out, int64_t dim, int64_t amount) {
  if (mode == kReflect) return sum_copies(mode, grad, out, dim, amount, 3);
  const int64_t size = out.size(dim);
  const int64_t most =
      size == 1 ? grad.size(dim) : std::max<int64_t>({amount, grad.size(dim) - size - amount, 0}) + 1;
  constexpr int64_t kMostInOneLaunch = 16;
  if (most <= kMostInOneLaunch || size <= 2) return sum_copies(mode, grad, out, dim, amount, most);
  // Only the two ends have many copies, so they go apart from the elements between.
  const auto sum_part = [&](int64_t first, int64_t end, int64_t copies) {
    const int64_t from = first == 0 ? 0 : std::clamp<int64_t>(first + amount, 0, grad.size(dim));
    const int64_t to = end == size ? grad.size(dim) : std::max<int64_t>(end + amount, 0);
    sum_copies(mode, grad.slice(dim, from, to), out.slice(dim, first, end), dim, first + amount - from,
               copies);
  };
  sum_part(0, 1, most);
  sum_part(1, size - 1, 1);
  sum_part(size - 1, size, most);
}

template <Mode kMode, int kRank>
at::Tensor forward(const at::Tensor& self, c10::IntArrayRef padding) {
  TORCH_VK_CHECK_PADDING(self, padding, kRank);
  const c10::DimVector sizes = padded_sizes(kMode, self, padding);
  const auto [least, most] = std::ranges::minmax(last(sizes, kRank));
  TORCH_CHECK(most > 0 && least >= (kMode == kReflect ? 0 : 1), name_of(kMode), ": an input of shape ",
              self.sizes(), " is too small for padding ", padding);
  at::Tensor out = like_input(self, sizes, kRank);
  pad<kMode>(self, padding, out);
  return out;
}

template <Mode kMode, int kRank>
at::Tensor backward(const at::Tensor& grad, const at::Tensor& self, c10::IntArrayRef padding) {
  TORCH_VK_CHECK_PADDING(self, padding, kRank);
  check_tensor(name_of(kMode), "a gradient", grad, padded_sizes(kMode, self, padding), self.scalar_type());
  at::Tensor out = like_input(self, self.sizes(), kRank);
  one_dim_at_a_time(grad, out, padded_dims(padding, self),
                    [&](const at::Tensor& from, const at::Tensor& to, int64_t dim) {
                      unpad(kMode, from, to, dim, before(padding, self, dim));
                    });
  return out;
}

template <Mode kMode, int kRank>
void add(torch::Library& library) {
  const std::string name = c10::str(name_of(kMode), kRank, "d");
  unstructured(library, name.c_str(), forward<kMode, kRank>);
  unstructured(library, (name + "_backward").c_str(), backward<kMode, kRank>);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, m) {
  add<kReflect, 1>(m);
  add<kReflect, 2>(m);
  add<kReflect, 3>(m);
  add<kReplicate, 1>(m);
  add<kReplicate, 2>(m);
  add<kReplicate, 3>(m);
}

}  // namespace torch_vk::padding_ops
