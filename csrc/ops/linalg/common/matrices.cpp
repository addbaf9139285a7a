#include "ops/linalg/common/matrices.h"

#include <c10/util/accumulate.h>

#include "engines/matmul/matmul.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::linalg {
namespace {

c10::DimVector with_one_batch_dim(c10::IntArrayRef sizes, size_t rank) {
  c10::DimVector flat{c10::multiply_integers(sizes.slice(0, sizes.size() - rank))};
  flat.append(sizes.end() - rank, sizes.end());
  return flat;
}

void multiply_into(const at::Tensor& target, const at::Tensor& left, const at::Tensor& right, bool subtract) {
  Matmul product("linalg", target.device(), target.scalar_type());
  const Array earlier = product.reads(target);
  const Value subtracts = product.scalar(subtract, c10::kBool);
  product.run(left, right, target, [&](Value batch, Value row, Value column, Value sum) {
    return value_if(subtracts, [&] { return earlier.load({batch, row, column}) - sum; }, sum);
  });
}

}  // namespace

void check_factorable(const char* name, const at::Tensor& tensor) {
  const ScalarType part = c10::toRealValueType(tensor.scalar_type());
  TORCH_CHECK_NOT_IMPLEMENTED(part == c10::kFloat || part == c10::kDouble, name, ": not implemented for '",
                              tensor.scalar_type(), "'");
}

at::Tensor as_matrices(const at::Tensor& tensor) {
  return tensor.view(with_one_batch_dim(tensor.sizes(), 2));
}

at::Tensor as_vectors(const at::Tensor& tensor) { return tensor.view(with_one_batch_dim(tensor.sizes(), 1)); }

at::Tensor batched_like(const at::Tensor& tensor, const at::Tensor& like, int64_t rank) {
  c10::DimVector sizes(like.sizes().slice(0, like.dim() - 2));
  sizes.append(tensor.sizes().end() - rank, tensor.sizes().end());
  return tensor.expand(sizes).reshape(with_one_batch_dim(sizes, rank));
}

at::Tensor new_matrices(const at::Tensor& like, int64_t rows, int64_t columns) {
  return new_tensor({like.size(0), columns, rows}, like.scalar_type(), like.device()).mT();
}

at::Tensor new_vectors(const at::Tensor& like, int64_t length, std::optional<ScalarType> dtype) {
  return new_tensor({like.size(0), length}, dtype.value_or(like.scalar_type()), like.device());
}

void set_identity(const at::Tensor& a) { a.zero_().diagonal(0, 1, 2).fill_(1); }

at::Tensor product(const at::Tensor& left, const at::Tensor& right) {
  at::Tensor result = new_matrices(left, left.size(1), right.size(2));
  multiply_into(result, left, right, false);
  return result;
}

void subtract_product(const at::Tensor& target, const at::Tensor& left, const at::Tensor& right) {
  if (left.size(2) == 0) return;
  // Neighbouring threads take neighbouring rows.
  if (target.stride(1) > target.stride(2)) {
    multiply_into(target.mT(), right.mT(), left.mT(), true);
  } else {
    multiply_into(target, left, right, true);
  }
}

at::Tensor largest_parts(const at::Tensor& vectors, int64_t first) {
  at::Tensor peaks = new_vectors(vectors, 1, c10::toRealValueType(vectors.scalar_type()));
  Reduce reduce("linalg", vectors, dim_set(1, 2));
  const Value x = reduce.input(vectors);
  const Value position = reduce.position_in_row();
  const Value start = reduce.index(first);
  const Output peak = reduce.output(peaks);
  reduce.run(
      {peaks.scalar_type(), maximum}, [&] { return Values{select(position < start, 0, largest_part(x))}; },
      [&](const Values& found) { peak.store(found[0]); });
  return peaks;
}

Value hermitian_element(const Array& lower, Value batch, Value row, Value column) {
  const Value x = lower.load({batch, maximum(row, column), minimum(row, column)});
  return select(row == column, real(x), select(row > column, x, conj(x)));
}

void swap_elements(const Array& a, const Values& one, const Values& other) {
  const Value kept = a.load(one);
  a.store(one, a.load(other));
  a.store(other, kept);
}

Value times_power_of_two(Value x, Value exponent) {
  return x.is_complex() ? make_complex(ldexp(real(x), exponent), ldexp(imag(x), exponent))
                        : ldexp(x, exponent);
}

}  // namespace torch_vk::linalg
