// Runs a program's instructions over Value, within one launch.
#pragma once

#include <set>

#include "compile/program.h"
#include "engines/core/fold.h"

namespace torch_vk::compile {

using Ids = std::vector<size_t>;  // of instructions or of stores

// Gives the formula's result for these operands. `numbers` are its other parameters.
Value apply(const SettledFormula& formula, const Values& operands, const Values& numbers);

class Interpreter {
 public:
  // Adds the arguments of these instructions to the launch. Its engine supplies all inputs by `set`, and
  // takes results by `value`.
  Interpreter(const Program& program, const Call& call, Launch& launch, const Ids& instructions);
  // An iteration also gives inputs and coordinates, and takes these stores.
  Interpreter(const Program& program, const Call& call, Iteration& launch, const Ids& instructions,
              const Ids& stores);

  // The rest is for the kernel's formula.

  // Computes an instruction and what it needs, unless that has been done in this scope or around it.
  Value value(size_t instruction);
  void set(size_t instruction, Value value) { known_[instruction] = value; }
  // What `body` computes is forgotten after it, as for a loop or a branch.
  void scope(Statements body);
  // Computes now what the instruction needs and a loop along the row would only repeat.
  void hoist(size_t instruction, const std::vector<bool>& varies);
  void store(const Ids& stores);

 private:
  struct Handles {
    Values values;
    Pointer pointer;
    Divisor divisor;
    Output output;
    ScalarType dtype = ScalarType::Undefined;  // of a store's tensor
  };

  static Handles add_arguments(const Instruction& instruction, const Call& call, Launch& launch);
  Values add_place(const Instruction& instruction, const Call& call, Iteration& launch) const;
  bool is_shared_by_lanes(size_t instruction) const;
  Operand at_place(const Call& call, size_t tensor, size_t at, c10::DimVector& sizes) const;
  Value compute(const Instruction& instruction, const Handles& handles);

  const Program& program_;
  c10::SmallVector<std::pair<size_t, Handles>, 8> handles_;  // of the instructions that have any
  c10::SmallVector<std::pair<size_t, Handles>, 2> targets_;  // of the stores
  std::map<size_t, Value> known_;
  std::set<size_t> before_lanes_;  // those of them that are defined outside the lanes of a pack
  bool masked_ = false;
};

}  // namespace torch_vk::compile
