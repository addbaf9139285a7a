#include "compile/program.h"

#include "launch/interned.h"

namespace torch_vk::compile {

bool Instruction::takes_arguments() const {
  if (!formula) return opcode <= Opcode::kRemainder;
  return std::ranges::any_of(formula->parameters, [](const auto& parameter) { return !parameter.operand; });
}

const void* Program::identity() const {
  std::ostringstream text;
  text << rank << ' ' << along.to_ullong();
  for (const Instruction& it : instructions) {
    text << '\n' << static_cast<int>(it.opcode) << ' ' << it.dtype << ' ' << it.dims.to_ullong();
    for (const size_t operand : it.operands) text << ' ' << operand;
    if (it.opcode == Opcode::kGiven) text << ' ' << it.at;
    if (!it.formula) continue;
    text << ' ' << reinterpret_cast<uintptr_t>(it.formula->formula.identity()) << it.formula->common;
    for (const auto& parameter : it.formula->parameters)
      text << parameter.operand.value_or(-1) << parameter.dtype;
  }
  for (const Store& it : stores) text << '\n' << it.value << ' ' << it.offset.value_or(-1) << it.per_row;
  return interned(text.str());
}

}  // namespace torch_vk::compile
