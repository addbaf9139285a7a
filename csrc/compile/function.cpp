#include "compile/function.h"

#include <c10/util/irange.h>

#include "engines/rowwise/scan.h"

namespace torch_vk::compile {

class Function::InLaunch final : public UserFormula {
 public:
  InLaunch(const Function& function, const Call& call, Launch& launch)
      : function_(function), run_(function.program_, call, launch, function.with_arguments_) {}

  Values operator()(const Values& arguments, Results wanted) override {
    Values results;
    run_.scope([&] {
      supply(arguments);
      for (const size_t result : wanted) results.push_back(run_.value(function_.results_.at(result)));
    });
    return results;
  }

  void with_shared(const Values& arguments, Results wanted, Statements body) override {
    std::vector<bool> varies;
    varies.reserve(function_.program_.instructions.size());
    for (const Instruction& it : function_.program_.instructions) {
      varies.push_back(it.opcode == Opcode::kGiven
                           ? !arguments[it.at].defined()
                           : std::ranges::any_of(it.operands, [&](size_t n) -> bool { return varies[n]; }));
    }
    run_.scope([&] {
      supply(arguments);
      for (const size_t result : wanted) run_.hoist(function_.results_.at(result), varies);
      body();
    });
  }

 private:
  void supply(const Values& arguments) {
    const std::vector<Instruction>& all = function_.program_.instructions;
    for (const size_t number : c10::irange(all.size())) {
      const Instruction& it = all[number];
      if (it.opcode == Opcode::kGiven && arguments[it.at].defined())
        run_.set(number, convert(arguments[it.at], compute_type(it.dtype)));
    }
  }

  const Function& function_;
  Interpreter run_;
};

Function::Function(Program program, Ids results, double cost)
    : program_(std::move(program)),
      results_(std::move(results)),
      cost_(cost),
      identity_(program_.identity()) {
  for (const size_t number : c10::irange(program_.instructions.size())) {
    if (program_.instructions[number].takes_arguments()) with_arguments_.push_back(number);
  }
}

UserFormula::Source Function::with(std::vector<at::Tensor> captured) const {
  const auto add_to = [this, captured = std::move(captured)](Launch& launch) {
    launch.specialize(identity_);
    for (const size_t result : results_) launch.specialize(result);
    std::vector<int64_t> integers;
    for (const at::Tensor& it : captured) {
      integers.insert(integers.end(), it.sizes().begin(), it.sizes().end());
      integers.insert(integers.end(), it.strides().begin(), it.strides().end());
      launch.will_reach(it.numel());
    }
    return std::make_shared<InLaunch>(*this, Call{captured, integers, {}}, launch);
  };
  return {add_to, cost_};
}

std::vector<at::Tensor> scan(const Function& combine, const std::vector<at::Tensor>& tensors) {
  Scan along("associative_scan", tensors.at(0), 0);
  std::vector<at::Tensor> results;
  Fold::Types dtypes;
  Values inputs;
  c10::SmallVector<Output, 4> outputs;
  for (const at::Tensor& it : tensors) {
    dtypes.push_back(it.scalar_type());
    inputs.push_back(along.input(it));
    outputs.push_back(along.output(results.emplace_back(at::empty_like(it))));
  }
  along.run(
      Fold(dtypes, combine.with({})), [&] { return inputs; },
      [&](const Values& state) {
        for (const size_t place : c10::irange(state.size())) outputs[place].store(state[place]);
      });
  return results;
}

}  // namespace torch_vk::compile
