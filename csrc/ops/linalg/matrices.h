// What the factorisations are built from. Matrices are (batch, row, column) and vectors are (batch, element),
// with any strides. No thread reads what another of its launch writes, so kernels need no barriers.
#pragma once

#include "backend/allocator.h"
#include "launch/matmul.h"

namespace torch_vk::linalg {

// Columns that are factored one by one before a matrix product updates the rest.
constexpr int64_t kPanel = 32;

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

// One thread for each element of a batch of matrices or vectors. One kernel serves all shapes.
class Cells : public Launch {
 public:
  Cells(const char* name, c10::Device device, int64_t batches, int64_t rows, int64_t columns = 1)
      : Launch(name, device), shape_{batches, rows, columns, 0} {}
  Cells(const char* name, const at::Tensor& like)
      : Cells(name, like.device(), like.size(0), like.size(1), like.dim() > 2 ? like.size(2) : 1) {}

  // The formula takes (batch, row, column), or (batch, row).
  template <class Formula>
  void run(const Formula& formula, int64_t repeats = 1) {
    if constexpr (std::is_invocable_v<Formula, Value, Value>) {
      run_traced([&](Value batch, Value row, Value /*column*/) { formula(batch, row); }, repeats);
    } else {
      run_traced(formula, repeats);
    }
  }

 private:
  void run_traced(Traced<void(Value, Value, Value)> formula, int64_t repeats);

  Matmul::Shape shape_;
};

// These read views of the target's own tensor without a copy, and autocast does not reach them.
at::Tensor product(const at::Tensor& left, const at::Tensor& right);
void subtract_product(const at::Tensor& target, const at::Tensor& left, const at::Tensor& right);

// For each vector, the largest real or imaginary part from element `first` on, as (batch, 1).
at::Tensor largest_parts(const at::Tensor& vectors, int64_t first = 0);

// Within a formula.
Value largest_part(Value x);
Value binary_exponent(Value x);  // frexp's
Value times_power_of_two(Value x, Value exponent);

}  // namespace torch_vk::linalg
