#include "compile/interpreter.h"

#include <c10/util/irange.h>

namespace torch_vk::compile {
namespace {

using enum Opcode;

// An offset that the kernel computes may lie anywhere in the rest of the storage.
Pointer anywhere_in(const at::Tensor& tensor, Launch& launch) {
  const int64_t rest =
      static_cast<int64_t>(tensor.storage().nbytes() / tensor.itemsize()) - tensor.storage_offset();
  return launch.pointer(Operand(tensor).restrided(std::max<int64_t>(rest, 0), 1), /*writes=*/false);
}

const auto& handles_of(const auto& all, size_t number) {
  static const typename std::remove_cvref_t<decltype(all)>::value_type::second_type none;
  const auto* const found = std::ranges::find_if(all, [&](const auto& it) { return it.first == number; });
  return found == all.end() ? none : found->second;
}

}  // namespace

Value apply(const SettledFormula& formula, const Values& operands, const Values& numbers) {
  Values arguments;
  const Value* number = numbers.begin();
  for (const SettledFormula::Parameter& parameter : formula.parameters)
    arguments.push_back(parameter.operand ? operands[*parameter.operand] : *number++);
  return cast(formula.formula(formula.common, arguments)[0], formula.result);
}

Interpreter::Interpreter(const Program& program, const Call& call, Launch& launch, const Ids& instructions)
    : program_(program) {
  for (const size_t number : instructions)
    handles_.emplace_back(number, add_arguments(program.instructions[number], call, launch));
}

Interpreter::Interpreter(const Program& program, const Call& call, Iteration& launch, const Ids& instructions,
                         const Ids& stores)
    : program_(program) {
  for (const size_t number : instructions) {
    const Instruction& it = program.instructions[number];
    const bool has_place = it.opcode == kInput || it.opcode == kAffine;
    handles_.emplace_back(
        number, has_place ? Handles{.values = add_place(it, call, launch)} : add_arguments(it, call, launch));
  }
  for (const size_t number : stores) {
    const Store& store = program.stores[number];
    Handles& target = targets_.emplace_back(number, Handles()).second;
    target.dtype = call.tensors[store.tensor].scalar_type();
    c10::DimVector sizes;
    if (store.offset) {
      target.pointer = launch.pointer(call.tensors[store.tensor], /*writes=*/true);
    } else {
      target.output = launch.output(at_place(call, store.tensor, store.at, sizes));
    }
  }
}

Operand Interpreter::at_place(const Call& call, size_t tensor, size_t at, c10::DimVector& sizes) const {
  const c10::IntArrayRef strides = call.integers.slice(at + 1, program_.rank);
  for (const size_t dim : c10::irange(program_.rank))
    sizes.push_back(strides[dim] == 0 ? 1 : call.integers[dim]);
  Operand operand = Operand(call.tensors[tensor]).restrided(sizes, strides);
  operand.offset = call.integers[at];
  return operand;
}

Values Interpreter::add_place(const Instruction& it, const Call& call, Iteration& launch) const {
  if (it.opcode == kInput && call.tensors[it.tensor].is_cpu()) {
    const at::Tensor& host = call.tensors[it.tensor];
    return {launch.input(host.as_strided({}, {}, host.storage_offset() + call.integers[it.at]), it.dtype)};
  }
  if (it.opcode == kInput) {
    c10::DimVector sizes;
    return {launch.input(at_place(call, it.tensor, it.at, sizes), it.dtype)};
  }
  const c10::IntArrayRef strides = call.integers.slice(it.at + 1, program_.rank);
  int64_t reach = std::abs(call.integers[it.at]);
  for (const size_t dim : c10::irange(program_.rank))
    reach += std::abs(strides[dim]) * (call.integers[dim] - 1);
  launch.will_reach(reach);
  return {launch.index(call.integers[it.at]), launch.offset(strides)};
}

Interpreter::Handles Interpreter::add_arguments(const Instruction& it, const Call& call, Launch& launch) {
  Handles handles;
  Values& values = handles.values;
  if (it.opcode == kLoad) {
    handles.pointer = anywhere_in(call.tensors[it.tensor], launch);
  } else if (it.opcode == kInteger) {
    values = {launch.cast_scalar(call.integers[it.at], it.dtype)};
  } else if (it.opcode == kReal) {
    values = {launch.cast_scalar(call.reals[it.at], it.dtype)};
  } else if (it.opcode == kConstant) {
    values = {launch.raw_scalar(it.number.data(), it.dtype)};
  } else if (it.opcode == kIndex) {
    values = {launch.index(call.integers[it.at])};
  } else if (it.opcode == kQuotient || it.opcode == kRemainder) {
    handles.divisor = launch.divisor(call.integers[it.at]);
  } else if (it.formula) {
    for (const SettledFormula::Parameter& parameter : it.formula->parameters) {
      if (!parameter.operand) values.push_back(launch.raw_scalar(parameter.number.data(), parameter.dtype));
    }
  }
  return handles;
}

// Under a mask nothing moves, as it may only be valid there.
bool Interpreter::is_shared_by_lanes(size_t instruction) const {
  const Instruction& it = program_.instructions[instruction];
  const auto is_outside = [&](size_t operand) { return before_lanes_.contains(operand); };
  return !masked_ && Binding::is_shared({}) && std::ranges::all_of(it.operands, is_outside) &&
         std::ranges::all_of(handles_of(handles_, instruction).values, Binding::is_shared);
}

Value Interpreter::value(size_t instruction) {
  if (known_.contains(instruction)) return known_.at(instruction);
  const Instruction& it = program_.instructions[instruction];
  const auto find = [&] { set(instruction, compute(it, handles_of(handles_, instruction))); };
  if (it.opcode != kMasked) std::ranges::for_each(it.operands, [&](size_t operand) { value(operand); });
  if (it.opcode != kMasked && is_shared_by_lanes(instruction)) {
    Binding::before_lanes(find);
    before_lanes_.insert(instruction);
  } else {
    find();
  }
  return known_.at(instruction);
}

Value Interpreter::compute(const Instruction& it, const Handles& handles) {
  TORCH_INTERNAL_ASSERT(!it.is_fold(), "a fold is used before its pass");
  if (it.opcode == kMasked) {
    const Value mask = value(it.operands[0]);
    const auto guarded = [&] {
      Value inside;
      const bool outer = std::exchange(masked_, true);
      scope([&] { inside = value(it.operands[1]); });
      masked_ = outer;
      return inside;
    };
    return value_if(mask, guarded, value(it.operands[2]));
  }
  Values x;
  for (const size_t operand : it.operands) x.push_back(value(operand));
  switch (it.opcode) {
    case kLoad:
      return convert(handles.pointer.load(x[0]), compute_type(it.dtype));
    case kFormula:
      return apply(it.formula.value(), x, handles.values);
    case kAffine:
      return handles.values[0] + handles.values[1];
    case kQuotient:
      return handles.divisor.divmod(x[0]).first;
    case kRemainder:
      return handles.divisor.divmod(x[0]).second;
    case kChecked:
    case kWrapped:
      return check_index(x[0], x[1], it.opcode == kWrapped ? Negatives::kWrap : Negatives::kRefuse).index;
    case kPlus:
      return x[0] + x[1];
    case kTimes:
      return x[0] * x[1];
    case kCast:
      return cast(x[0], it.dtype);
    case kSelect:
      return select(x[0], x[1], x[2]);
    case kAfter:
      return x[1];
    default:
      return handles.values[0];
  }
}

void Interpreter::scope(Statements body) {
  const std::map<size_t, Value> outer = known_;
  const std::set<size_t> outer_before_lanes = before_lanes_;
  body();
  known_ = outer;
  before_lanes_ = outer_before_lanes;
}

void Interpreter::hoist(size_t instruction, const std::vector<bool>& varies) {
  std::vector<bool> needed(instruction + 1);
  needed[instruction] = true;
  for (size_t number = needed.size(); number-- > 0;) {
    const Instruction& it = program_.instructions[number];
    if (!needed[number] || !varies[number]) continue;
    for (const size_t place : c10::irange(it.operands.size())) {
      if (it.opcode != kMasked || place != 1) needed[it.operands[place]] = true;
    }
  }
  for (const size_t number : c10::irange(needed.size())) {
    if (needed[number] && !varies[number]) set(number, pinned(value(number)));
  }
}

// All loads come first, as a store may replace what the program reads.
void Interpreter::store(const Ids& stores) {
  for (const size_t number : stores) value(program_.stores[number].value);
  for (const size_t number : stores) {
    const Store& store = program_.stores[number];
    const Handles& target = handles_of(targets_, number);
    // A store rounds to its dtype, so a last cast to that dtype would round twice over.
    const Instruction& last = program_.instructions[store.value];
    const bool rounds = last.opcode == kCast && last.dtype == target.dtype &&
                        c10::isReducedFloatingType(last.dtype) && known_.contains(last.operands[0]);
    const Value stored = value(rounds ? last.operands[0] : store.value);
    if (store.offset) {
      target.pointer.store(value(*store.offset), stored);
    } else {
      target.output.store(stored);
    }
  }
}

}  // namespace torch_vk::compile
