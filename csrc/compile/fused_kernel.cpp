#include "compile/fused_kernel.h"

#include <c10/util/accumulate.h>
#include <c10/util/irange.h>

#include "backend/runtime/allocator.h"
#include "engines/matmul/fused_epilogue.h"
#include "engines/rowwise/rows.h"
#include "launch/interned.h"
#include "tune/heuristics.h"

namespace torch_vk::compile {
namespace {

bool is_locating(const Instruction& it) {
  return it.opcode == Opcode::kArgmax || it.opcode == Opcode::kArgmin;
}

// Sums that do not wait for each other share a pass.
std::vector<Ids> passes_of(const Program& program) {
  std::vector<size_t> depth;  // how many folds lie one behind the other
  std::map<std::pair<size_t, size_t>, Ids> passes;
  for (const Instruction& it : program.instructions) {
    const size_t number = depth.size();
    size_t deepest = 0;
    for (const size_t operand : it.operands) deepest = std::max(deepest, depth.at(operand));
    depth.push_back(deepest + (it.is_fold() ? 1 : 0));
    if (it.is_fold()) passes[{deepest, it.opcode == Opcode::kSum ? 0 : number}].push_back(number);
  }
  std::vector<Ids> in_order;
  in_order.reserve(passes.size());
  for (const auto& [rank, pass] : passes) in_order.push_back(pass);
  return in_order;
}

Values read_results(const Ids& folds, const std::map<size_t, at::Tensor>& results, Iteration& launch) {
  Values handles;
  for (const size_t fold : folds) handles.push_back(launch.input(results.at(fold)));
  return handles;
}

void set_all(const Ids& folds, const Values& values, Interpreter& run) {
  for (const size_t place : c10::irange(folds.size())) run.set(folds[place], values[place]);
}

}  // namespace

FusedKernel::FusedKernel(const std::string& name, Program program)
    : name_(interned(name)), program_(std::move(program)), identity_(program_.identity()) {
  Stage whole{.passes = passes_of(program_)};
  for (const Instruction& it : program_.instructions) {
    const auto varies = [&](size_t operand) -> bool { return varies_[operand]; };
    varies_.push_back(!it.is_fold() &&
                      ((it.dims & program_.along).any() || std::ranges::any_of(it.operands, varies)));
  }
  for (const size_t store : c10::irange(program_.stores.size()))
    (program_.stores[store].per_row ? whole.row_stores : whole.element_stores).push_back(store);

  for (const Ids& pass : whole.passes) {
    const bool last = &pass == &whole.passes.back();
    stages_.push_back(completed({.passes = {pass},
                                 .row_stores = last ? whole.row_stores : Ids(),
                                 .kept = last && whole.element_stores.empty() ? Ids() : pass}));
  }
  if (!whole.element_stores.empty()) stages_.push_back(completed({.element_stores = whole.element_stores}));
  TORCH_CHECK(!whole.passes.empty() || whole.row_stores.empty(), name, ": a program has rows but no fold");
  if (stages_.size() > 1) at_once_ = completed(whole);
}

FusedKernel::Stage FusedKernel::completed(Stage stage) const {
  const std::vector<Instruction>& all = program_.instructions;
  std::vector<bool> needed(all.size());
  std::vector<bool> own(all.size());
  for (const Ids& pass : stage.passes) {
    for (const size_t fold : pass) needed[fold] = own[fold] = true;
  }
  std::ranges::merge(stage.row_stores, stage.element_stores, std::back_inserter(stage.stores));
  for (const size_t number : stage.stores) {
    const Store& store = program_.stores[number];
    needed.at(store.value) = needed.at(store.offset.value_or(store.value)) = true;
  }
  for (size_t number = all.size(); number-- > 0;) {
    if (!needed[number]) continue;
    if (all[number].is_fold() && !own[number]) {
      stage.earlier_folds.push_back(number);
      continue;
    }
    if (all[number].takes_arguments()) stage.with_arguments.push_back(number);
    for (const size_t operand : all[number].operands) needed[operand] = true;
  }
  // The engines follow the memory of the first input, so that must be no broadcast.
  std::ranges::stable_sort(stage.with_arguments, std::greater(),
                           [&](size_t number) { return all[number].dims.count(); });
  return stage;
}

void FusedKernel::operator()(const Call& call) const {
  RECORD_FUNCTION(name_, c10::ArrayRef<const c10::IValue>());
  const c10::Device device = call.tensors[program_.stores.at(0).tensor].device();
  if (at_once_ && run_in_rows(call, device)) return;
  Results results;
  for (const Stage& stage : stages_) {
    stage.passes.empty() ? run_map(stage, call, device, results) : run_reduce(stage, call, device, results);
  }
}

at::Tensor FusedKernel::sole_view_of(const Call& call, size_t tensor) const {
  at::Tensor view;
  for (const Instruction& it : program_.instructions) {
    if ((it.opcode != Opcode::kInput && it.opcode != Opcode::kLoad) || it.tensor != tensor) continue;
    if (it.opcode == Opcode::kLoad || view.defined() || call.integers[it.at] != 0) return {};
    view = call.tensors[tensor].as_strided(call.integers.slice(0, program_.rank),
                                           call.integers.slice(it.at + 1, program_.rank));
  }
  const bool whole = view.defined() && view.numel() == call.tensors[tensor].numel();
  return whole && view.is_non_overlapping_and_dense() ? view : at::Tensor();
}

void FusedKernel::run_after(Statements multiply, size_t result, bool kept, const Call& call) const {
  const Stage& stage = stages_[0];
  const auto prepare = [&](Iteration& launch) -> std::function<void()> {
    return [&stores = stage.stores, run = std::make_shared<Interpreter>(begin(stage, call, launch))] {
      run->scope([&] { run->store(stores); });
    };
  };
  std::optional<EpilogueOffer> offer;
  if (const at::Tensor view = sole_view_of(call, result); view.defined() && stage.passes.empty())
    offer.emplace(view, kept, prepare);
  multiply();
  if (!offer || !offer->was_taken()) (*this)(call);
}

Interpreter FusedKernel::begin(const Stage& stage, const Call& call, Iteration& launch) const {
  launch.specialize(identity_);
  launch.specialize(at_once_ && &stage == &*at_once_ ? -1 : &stage - stages_.data());
  return {program_, call, launch, stage.with_arguments, stage.stores};
}

Fold FusedKernel::fold_of(const Ids& pass, int64_t length) const {
  Fold::Types dtypes;
  for (const size_t fold : pass)
    dtypes.push_back(program_.instructions[program_.instructions[fold].operands[0]].dtype);
  const Opcode opcode = program_.instructions[pass[0]].opcode;
  if (opcode == Opcode::kSum) return Fold::sum(dtypes);
  if (opcode == Opcode::kProduct) return {dtypes[0], times};
  if (opcode == Opcode::kMax || opcode == Opcode::kMin)
    return {dtypes[0], opcode == Opcode::kMax ? maximum : minimum};
  return Fold::locating(dtypes[0], opcode == Opcode::kArgmax, length);
}

Value FusedKernel::position_for(const Stage& stage, RowIteration& launch) const {
  const auto locates = [&](const Ids& pass) { return is_locating(program_.instructions[pass[0]]); };
  return std::ranges::any_of(stage.passes, locates) ? launch.position_in_row() : Value();
}

Values FusedKernel::elements(const Ids& pass, Interpreter& run, Value position) const {
  Values found;
  run.scope([&] {
    for (const size_t fold : pass) found.push_back(run.value(program_.instructions[fold].operands[0]));
  });
  if (is_locating(program_.instructions[pass[0]])) found.push_back(position);
  return found;
}

void FusedKernel::set_results(const Ids& pass, const Values& results, bool empty, Interpreter& run) const {
  for (const size_t place : c10::irange(pass.size())) {
    const Instruction& fold = program_.instructions[pass[place]];
    const Value result = is_locating(fold) ? results[1] : results[place];
    run.set(pass[place], cast(empty && fold.opcode == Opcode::kProduct ? 1 : result, fold.dtype));
  }
}

bool FusedKernel::run_in_rows(const Call& call, c10::Device device) const {
  const Stage& stage = at_once_.value();
  const c10::IntArrayRef shape = call.integers.slice(0, program_.rank);
  Rows rows(name_, device, shape, program_.along);
  if (rows.needs_stages() || rows.length() == 0) return false;
  Interpreter run = begin(stage, call, rows);
  // A GPU's threads would read far apart, which costs more than further launches.
  const bool large = c10::multiply_integers(shape) > tune::heuristics(rows).threads_to_fill;
  if (large && rows.plans_for_gpu() && !rows.runs_along_memory()) return false;
  const Value position = position_for(stage, rows);
  rows.run([&] {
    for (const Ids& pass : stage.passes) {
      for (const size_t fold : pass) run.hoist(program_.instructions[fold].operands[0], varies_);
      const Values results =
          rows.fold(fold_of(pass, rows.length()), [&] { return elements(pass, run, position); });
      set_results(pass, results, /*empty=*/false, run);
    }
    for (const size_t store : stage.element_stores) run.hoist(program_.stores[store].value, varies_);
    if (!stage.element_stores.empty())
      rows.each([&] { run.scope([&] { run.store(stage.element_stores); }); });
    rows.once([&] { run.store(stage.row_stores); });
  });
  return true;
}

void FusedKernel::run_reduce(const Stage& stage, const Call& call, c10::Device device,
                             Results& results) const {
  const Ids& pass = stage.passes[0];  // NOLINT(custom-unkeyed-choice): `begin` keys the stage
  c10::DimVector shape(call.integers.slice(0, program_.rank));
  Reduce reduce(name_, device, shape, program_.along);
  Interpreter run = begin(stage, call, reduce);
  const Values earlier = read_results(stage.earlier_folds, results, reduce);
  const Value position = position_for(stage, reduce);
  const bool empty = reduce.specialize(reduce.length() == 0);
  for (const size_t dim : c10::irange(shape.size())) shape[dim] = program_.along[dim] ? 1 : shape[dim];
  c10::SmallVector<Output, 4> kept;
  for (const size_t fold : stage.kept)
    kept.push_back(
        reduce.output(results[fold] = new_tensor(shape, program_.instructions[fold].dtype, device)));
  const auto element = [&] {
    set_all(stage.earlier_folds, earlier, run);
    return elements(pass, run, position);
  };
  reduce.run(fold_of(pass, reduce.length()), element, [&](const Values& merged) {
    run.scope([&] {
      set_all(stage.earlier_folds, earlier, run);
      set_results(pass, merged, empty, run);
      for (const size_t place : c10::irange(kept.size())) kept[place].store(run.value(stage.kept[place]));
      run.store(stage.row_stores);
    });
  });
}

void FusedKernel::run_map(const Stage& stage, const Call& call, c10::Device device,
                          const Results& results) const {
  Map map(name_, device, call.integers.slice(0, program_.rank));
  Interpreter run = begin(stage, call, map);
  const Values earlier = read_results(stage.earlier_folds, results, map);
  map.run([&] {
    set_all(stage.earlier_folds, earlier, run);
    run.store(stage.element_stores);
  });
}

}  // namespace torch_vk::compile
