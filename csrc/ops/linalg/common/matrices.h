// What the factorisations are built from. Matrices are (batch, row, column) and vectors are (batch, element),
// with any strides. No thread reads from a tensor what another of its launch writes.
#pragma once

#include "backend/runtime/allocator.h"
#include "engines/core/cells.h"
#include "tune/heuristics.h"

namespace torch_vk::linalg {

using tune::kPanel;

// Like the CPU, factorisations take single and double precision only.
void check_factorable(const char* name, const at::Tensor& tensor);

// Views with one batch dim in place of any number.
at::Tensor as_matrices(const at::Tensor& tensor);
at::Tensor as_vectors(const at::Tensor& tensor);
// Broadcast to the batch dims of `like`, with a copy if that needs one. `rank` dims are its own.
at::Tensor batched_like(const at::Tensor& tensor, const at::Tensor& like, int64_t rank = 2);

// Uninitialised and column-major, with the batch size, dtype and device of `like`.
at::Tensor new_matrices(const at::Tensor& like, int64_t rows, int64_t columns);
at::Tensor new_vectors(const at::Tensor& like, int64_t length,
                       std::optional<ScalarType> dtype = std::nullopt);

// From this row and column to the end.
inline at::Tensor corner(const at::Tensor& a, int64_t row, int64_t column) {
  return a.slice(1, row).slice(2, column);
}

void set_identity(const at::Tensor& a);

// These read views of the target's own tensor without a copy, and autocast does not reach them.
at::Tensor product(const at::Tensor& left, const at::Tensor& right);
void subtract_product(const at::Tensor& target, const at::Tensor& left, const at::Tensor& right);

// For each vector, the largest real or imaginary part from element `first` on, as (batch, 1).
at::Tensor largest_parts(const at::Tensor& vectors, int64_t first = 0);

// Within a formula.
Value hermitian_element(const Array& lower, Value batch, Value row, Value column);
void swap_elements(const Array& a, const Values& one, const Values& other);
Value times_power_of_two(Value x, Value exponent);

}  // namespace torch_vk::linalg
