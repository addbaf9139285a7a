// Many calls of one elementwise program, such as an optimizer's step, in one launch.
#include <ATen/NativeFunctions.h>

#include "compile/fused_kernel.h"
#include "engines/elementwise/multi_tensor.h"

namespace torch_vk::compile {
namespace {

int64_t length_of(const Program& program, const Call& call) {
  return program.rank == 0 ? 1 : call.integers[0];
}

// For each call, the elements of a tensor from an affine place on.
std::vector<at::Tensor> list_at(const Program& program, c10::ArrayRef<Call> calls, size_t tensor, size_t at,
                                bool single) {
  std::vector<at::Tensor> list;
  for (const Call& call : calls) {
    const at::Tensor& whole = call.tensors[tensor];
    list.push_back(at::native::as_strided_tensorimpl(whole, single ? 1 : length_of(program, call), 1,
                                                     whole.storage_offset() + call.integers[at]));
  }
  return list;
}

size_t add_host_numbers(MultiTensor& many, c10::ArrayRef<at::Tensor> list) {
  std::string elements;
  for (const at::Tensor& it : list)
    elements.append(static_cast<const char*>(it.const_data_ptr()), it.itemsize());
  return many.numbers(elements.data(), list[0].scalar_type());
}

}  // namespace

bool FusedKernel::may_join(const Call& call, const Call& first) const {
  const auto is_plain = [&](size_t tensor, size_t at, bool moves) {
    const at::Tensor& it = call.tensors[tensor];
    const at::Tensor& model = first.tensors[tensor];
    return it.dtype() == model.dtype() && it.device() == model.device() && !it.is_neg() &&
           (!moves || call.integers[at + 1] == 1);
  };
  const auto allows = [&](const Instruction& it) {
    if (it.opcode == Opcode::kInput) return is_plain(it.tensor, it.at, it.dims.any());
    if (it.opcode == Opcode::kReal) return call.reals[it.at] == first.reals[it.at];
    if (it.opcode == Opcode::kInteger) return call.integers[it.at] == first.integers[it.at];
    return !it.is_fold() && (it.formula || it.opcode == Opcode::kConstant || !it.takes_arguments());
  };
  const auto stores_in_order = [&](const Store& it) {
    return !it.offset && is_plain(it.tensor, it.at, program_.rank == 1);
  };
  return program_.rank <= 1 && length_of(program_, call) > 0 &&
         std::ranges::all_of(program_.instructions, allows) &&
         std::ranges::all_of(program_.stores, stores_in_order);
}

void FusedKernel::run_all(c10::ArrayRef<Call> calls) const {
  std::vector<Call> rest = calls.vec();
  while (!rest.empty()) {
    const Call first = rest[0];
    const auto joins = [&](const Call& it) { return may_join(it, first); };
    const auto end = joins(first) ? std::stable_partition(rest.begin(), rest.end(), joins) : rest.begin() + 1;
    end == rest.begin() + 1 ? (*this)(first) : run_as_lists(c10::ArrayRef(rest).slice(0, end - rest.begin()));
    rest.erase(rest.begin(), end);
  }
}

void FusedKernel::run_as_lists(c10::ArrayRef<Call> calls) const {
  RECORD_FUNCTION(name_, c10::ArrayRef<const c10::IValue>());
  struct Input {
    size_t instruction;
    List list;
    size_t numbers;  // in place of the list
  };
  const Store& leader = program_.stores[0];
  const std::vector<at::Tensor> like = list_at(program_, calls, leader.tensor, leader.at, false);
  MultiTensor many(name_, like);
  many.specialize(identity_);
  Ids others;
  std::vector<Input> inputs;
  for (const size_t number : stages_[0].with_arguments) {
    const Instruction& it = program_.instructions[number];
    if (it.opcode != Opcode::kInput) {
      others.push_back(number);
      continue;
    }
    const std::vector<at::Tensor> list = list_at(program_, calls, it.tensor, it.at, it.dims.none());
    if (many.specialize(list[0].is_cpu())) {
      inputs.push_back({number, {}, add_host_numbers(many, list)});
    } else {
      inputs.push_back({number, it.dims.none() ? many.reads_single(list) : many.reads(list), 0});
    }
  }
  std::vector<List> outputs;
  outputs.reserve(program_.stores.size());
  for (const Store& it : program_.stores)
    outputs.push_back(many.writes(list_at(program_, calls, it.tensor, it.at, false)));
  std::vector<bool> moves;  // NOLINT(custom-unkeyed-choice): it follows from the program, which is in the key
  moves.reserve(program_.instructions.size());
  for (const Instruction& it : program_.instructions)
    moves.push_back(it.dims.any() ||
                    std::ranges::any_of(it.operands, [&](size_t n) -> bool { return moves[n]; }));

  Interpreter run(program_, calls[0], many, others);
  const auto read = [&](bool moving) {
    for (const Input& it : inputs) {
      if (moves[it.instruction] == moving)
        run.set(it.instruction, it.list.defined() ? it.list.load() : many.number(it.numbers));
    }
  };
  many.run([&] {
    read(false);
    for (const Store& it : program_.stores) run.hoist(it.value, moves);
    many.each([&] {
      read(true);
      Values results;
      for (const Store& it : program_.stores) results.push_back(run.value(it.value));
      for (size_t place = 0; place < results.size(); ++place) outputs[place].store(results[place]);
    });
  });
}

}  // namespace torch_vk::compile
