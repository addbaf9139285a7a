// A fused group of operators, as straight-line code. torch_vk/compile/program.py writes it.
//
// Sizes are not part of it. Each call brings a list of integers, which starts with the shape of the loop.
// An affine place is a run of that list: an offset, then a stride for each dim.
#pragma once

#include "engines/elementwise/formula_tracer.h"

namespace torch_vk::compile {

enum class Opcode : uint8_t {
  // These take arguments of the launch.
  kInput,     // of `tensor`, at the affine place `at`
  kLoad,      // of `tensor`, at the offset that is its operand
  kInteger,   // the integer `at`
  kReal,      // the real number `at`
  kConstant,  // `number`
  kFormula,
  // These give indices, whose width the launch settles.
  kIndex,     // the integer `at`
  kAffine,    // the place `at`
  kQuotient,  // of an operand that is not negative, by the integer `at`
  kRemainder,
  kChecked,  // of an index and a size. Out of range is a fault.
  kWrapped,  // likewise, but negative ones count from the end
  kPlus,
  kTimes,
  // The argument `at` of a function, which its engine supplies.
  kGiven,
  // Of the operands.
  kCast,
  kSelect,
  kMasked,  // likewise, but the second operand is computed only where the first holds
  kAfter,   // the second operand, once the first has been computed for its check
  // Folds of the operand along a row.
  kSum,
  kProduct,
  kMax,
  kMin,
  kArgmax,
  kArgmin,
};

struct Instruction {
  Opcode opcode;
  ScalarType dtype;              // of the result; undefined for an index
  std::vector<size_t> operands;  // earlier instructions
  size_t tensor;
  size_t at;
  DimSet dims;  // along which an affine place moves
  RawElement number;
  std::optional<SettledFormula> formula;

  bool is_fold() const { return opcode >= Opcode::kSum; }
  bool takes_arguments() const;  // of the launch
};

struct Store {
  size_t tensor;
  size_t value;
  size_t at;                     // its affine place, unless it has an offset
  std::optional<size_t> offset;  // an instruction
  bool per_row;
};

struct Program {
  size_t rank;
  DimSet along;  // the dims of a row
  std::vector<Instruction> instructions;
  std::vector<Store> stores;

  // The same for all programs that give the same kernels. Numbers are arguments, so they do not count.
  const void* identity() const;
};

// What one call brings.
struct Call {
  c10::ArrayRef<at::Tensor> tensors;
  c10::IntArrayRef integers;
  c10::ArrayRef<double> reals;
};

}  // namespace torch_vk::compile
