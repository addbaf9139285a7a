#include "backend/operators/overlap.h"

#include <numeric>

namespace torch_vk {
namespace {

// Bytes that one step along a dim moves, and the most steps.
struct ByteAxis {
  int64_t stride;
  int64_t steps;
};

// Whether some steps along the axes add up to a distance, or fall short of it by at most the slack.
class Reach {
 public:
  explicit Reach(int64_t slack) : slack_(slack) {}

  void add(const at::TensorBase& tensor) {
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      const ByteAxis axis{tensor.strides()[dim] * static_cast<int64_t>(tensor.itemsize()),
                          tensor.sizes()[dim] - 1};
      if (axis.stride == 0 || axis.steps == 0) continue;
      auto* const place = std::ranges::lower_bound(axes_, axis.stride, std::greater(), &ByteAxis::stride);
      if (place != axes_.end() && place->stride == axis.stride) {
        place->steps += axis.steps;
      } else {
        axes_.insert(place, axis);
      }
    }
  }

  bool may_cover(int64_t distance) { return may_cover(axes_, distance); }

 private:
  bool may_cover(c10::ArrayRef<ByteAxis> axes, int64_t distance) {
    if (axes.empty()) return distance <= slack_;
    if (--patience_ < 0) return true;
    const auto [stride, most] = axes.front();
    int64_t unit = stride;
    int64_t inner = slack_;
    for (const ByteAxis& axis : axes.slice(1)) {
      unit = std::gcd(unit, axis.stride);
      inner += axis.stride * axis.steps;
    }
    if (distance % unit > slack_) return false;
    for (int64_t steps = std::min(most, distance / stride); steps >= 0 && distance - steps * stride <= inner;
         --steps) {
      if (may_cover(axes.slice(1), distance - steps * stride)) return true;
    }
    return false;
  }

  c10::SmallVector<ByteAxis, 8> axes_;  // longest stride first
  int64_t slack_;
  int patience_ = 4096;  // the problem is NP-hard, but slices take a few tries
};

// By address, as two storages may wrap the same memory.
int64_t storage_start(const at::TensorBase& tensor) {
  return reinterpret_cast<int64_t>(tensor.storage().data());
}

int64_t first_byte(const at::TensorBase& tensor) {
  return storage_start(tensor) + tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize());
}

int64_t last_byte(const at::TensorBase& tensor) {
  int64_t extent = 1;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    extent += (tensor.sizes()[dim] - 1) * tensor.strides()[dim];
  return first_byte(tensor) + extent * static_cast<int64_t>(tensor.itemsize()) - 1;
}

bool has_device_data(const at::TensorBase& tensor) {
  return tensor.defined() && tensor.is_privateuseone() && tensor.has_storage() && tensor.numel() > 0;
}

}  // namespace

bool overlaps(const at::TensorBase& a, const at::TensorBase& b) {
  if (!has_device_data(a) || !has_device_data(b)) return false;
  const int64_t apart = storage_start(b) - storage_start(a);
  if (std::cmp_greater_equal(apart, a.storage().nbytes()) ||
      std::cmp_greater_equal(-apart, b.storage().nbytes()))
    return false;
  // They meet if steps up from the start of one and down from the end of the other can close the gap.
  const int64_t distance = last_byte(b) - first_byte(a);
  if (distance < 0 || last_byte(a) < first_byte(b)) return false;
  Reach reach(static_cast<int64_t>(a.itemsize() + b.itemsize()) - 2);
  reach.add(a);
  reach.add(b);
  return reach.may_cover(distance);
}

bool same_elements(const at::TensorBase& a, const at::TensorBase& b) {
  if (a.is_same(b)) return true;
  if (a.numel() != b.numel() || a.itemsize() != b.itemsize() || first_byte(a) != first_byte(b)) return false;
  for (int64_t dim = -std::min(a.dim(), b.dim()); dim < 0; ++dim) {
    if (a.size(dim) != b.size(dim) || (a.size(dim) != 1 && a.stride(dim) != b.stride(dim))) return false;
  }
  return true;
}

c10::MaybeOwned<at::Tensor> apart_from(const at::TensorBase& out, const at::Tensor& input) {
  using Result = c10::MaybeOwned<at::Tensor>;
  return overlaps(out, input) ? Result::owned(copy_apart(input)) : Result::borrowed(input);
}

c10::MaybeOwned<at::Tensor> elementwise_apart_from(const at::TensorBase& out, const at::Tensor& input) {
  using Result = c10::MaybeOwned<at::Tensor>;
  const bool races = !out.is_same(input) && overlaps(out, input) && !same_elements(out, input);
  return races ? Result::owned(copy_apart(input)) : Result::borrowed(input);
}

at::Tensor copy_apart(const at::Tensor& input) {
  return without_broadcast(input).clone().expand(input.sizes());
}

at::Tensor without_broadcast(const at::Tensor& tensor) {
  c10::DimVector sizes(tensor.sizes());
  for (int64_t dim = 0; dim < tensor.dim(); ++dim)
    sizes[dim] = tensor.stride(dim) == 0 ? std::min<int64_t>(sizes[dim], 1) : sizes[dim];
  return tensor.sizes().equals(sizes) ? tensor : tensor.as_strided(sizes, tensor.strides());
}

}  // namespace torch_vk
