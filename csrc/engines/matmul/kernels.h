// The kernels that the matrix product engine chooses among. For that engine only.
#pragma once

#include "engines/matmul/product.h"
#include "tune/tuner.h"
#include "tune/validation.h"

namespace torch_vk::matmul {

// The reference kernels read one element at a time, straight from memory.

// The sum over a range of k, in runs so that its error grows no faster than in a blocked CPU kernel.
Value dot_in_runs(const Product& product, Value batch, Value row, Value column, Value begin, Value end);

// A thread or a team for each result: for tiny matrices and emulated arithmetic.
void multiply_by_dots(Launch& launch, const Product& product);

// A strip of results for each thread, with no barriers: for software renderers.
void multiply_by_strips(Launch& launch, const Product& product);

// Emulated or slow float64 and complex128, through exact products of small integers.
bool residues_pay(const Launch& launch, const Shape& shape, ScalarType dtype);
void multiply_by_residues(Launch& launch, const Product& product);

// A GPU's kernel, whose forms are a list in tune/candidates.h.
struct Family {
  const char* name;
  tune::FastPath path;
  tune::Candidates (*candidates)(const Launch& launch, const Operands& operands);
  void (*run)(Launch& launch, const Product& product, uint32_t candidate);

  void launch(Launch& begun, const Product& product, uint32_t candidate) const {
    begun.name_method(name);
    run(begun, product, candidate);
  }
};

extern const Family kThin;        // a matrix and a few vectors
extern const Family kTiled;       // slices of both factors pass through workgroup memory
extern const Family kPackedDots;  // and from there, as pairs of float16, to packed dot products
extern const Family kOnUnits;     // or to the matrix units

// The last two for bfloat16, which is scaled to float16 on its way.
extern const Family kScaledPackedDots;
extern const Family kScaledOnUnits;

}  // namespace torch_vk::matmul
