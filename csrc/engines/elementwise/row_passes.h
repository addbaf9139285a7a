// For operators that pass over each row several times, such as softmax. They are written once, and run in one
// launch of Rows, or where that would leave the device idle, in a Reduce for each pass and a last Map.
#pragma once

#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/rowwise/rows.h"

namespace torch_vk {

// Runs its statements in just one thread for each row.
using OncePerRow = c10::function_ref<void(Statements)>;

// `terms(known)` gives what to fold of the current element, where `known` are the results of the pass before.
// `conclude(folded, known, once)` gives this pass's. Both capture their handles by value.
template <class Terms, class Conclude>
struct RowPass {
  Fold fold;
  size_t results;
  Terms terms;
  Conclude conclude;
};

template <class Terms, class Conclude>
RowPass(Fold, size_t, Terms, Conclude) -> RowPass<Terms, Conclude>;

class RowPasses {
 public:
  RowPasses(const char* name, const at::Tensor& input, DimSet along)
      : rows_(name, input, along), input_(input), along_(along), in_stages_(rows_.needs_stages()) {}

  const char* name() const { return rows_.name(); }
  bool in_stages() const { return in_stages_; }
  void use_stages_across_memory() { in_stages_ |= rows_.crosses_memory(input_); }
  // In stages, the first pass then sees only this part of the input.
  void sample_first(const at::Tensor& sample) { sample_ = sample; }

  // `bind(iteration, input)` gives the handles that all passes share. Each of `passes` is called with a
  // RowIteration and those handles, and gives a RowPass. `last` is called likewise if there is an `out`, and
  // gives a function from the last results to the current element of `out`.
  template <class Bind, class... Passes, class Last>
  void run(const Bind& bind, const std::tuple<Passes...>& passes, const Last& last, const at::Tensor& out) {
    std::apply(
        [&](const auto&... each) {
          in_stages_ ? run_stages(bind, last, out, each...) : run_at_once(bind, last, out, each...);
        },
        passes);
  }

 private:
  template <class Bind, class Last, class... Passes>
  void run_at_once(const Bind& bind, const Last& last, const at::Tensor& out, const Passes&... makers) {
    const auto element = bind(rows_, input_);
    const std::tuple passes{makers(rows_, element)...};
    std::apply([&](const auto&... pass) { (pass.fold.add_to_key(rows_), ...); }, passes);
    const auto result = last(rows_, element);
    const Output y = rows_.output(out);
    rows_.run([&] {
      Values known;
      const auto take = [&](const auto& pass) {
        const Values folded = rows_.fold(pass.fold, [&] { return pass.terms(known); });
        known = pass.conclude(folded, known, [&](Statements body) { rows_.once(body); });
      };
      std::apply([&](const auto&... pass) { (take(pass), ...); }, passes);
      if (y.defined()) rows_.each([&] { y.store(result(known)); });
    });
  }

  template <class Bind, class Last, class... Passes>
  void run_stages(const Bind& bind, const Last& last, const at::Tensor& out, const Passes&... makers) {
    (run_stage(bind, makers), ...);
    if (!out.defined()) return;
    Map map(name(), out);
    const auto element = bind(map, input_);
    const Values known = read_known(map);
    const auto result = last(map, element);
    const Output y = map.output(out);
    map.run([&] { y.store(result(known)); });
  }

  template <class Bind, class Maker>
  void run_stage(const Bind& bind, const Maker& maker) {
    const at::Tensor& input = known_.empty() && sample_.defined() ? sample_ : input_;
    Reduce reduce(name(), input, along_);
    const auto element = bind(reduce, input);
    const Values known = read_known(reduce);
    const auto pass = maker(reduce, element);
    c10::DimVector sizes(input.sizes());
    for (size_t dim = 0; dim < sizes.size(); ++dim) sizes[dim] = along_[dim] ? 1 : sizes[dim];
    std::vector<at::Tensor> results;
    std::vector<Output> outputs;
    while (results.size() < pass.results) {
      results.push_back(new_tensor(sizes, compute_type(pass.fold.state()[0]), input.device()));
      outputs.push_back(reduce.output(results.back()));
    }
    reduce.run(
        pass.fold, [&] { return pass.terms(known); },
        [&](const Values& folded) {
          const Values concluded = pass.conclude(folded, known, [](Statements body) { body(); });
          for (size_t i = 0; i < outputs.size(); ++i) outputs[i].store(concluded[i]);
        });
    known_ = std::move(results);
  }

  Values read_known(Iteration& iteration) const {
    Values known;
    for (const at::Tensor& tensor : known_) known.push_back(iteration.input(tensor));
    return known;
  }

  Rows rows_;
  const at::Tensor& input_;
  DimSet along_;
  bool in_stages_;
  at::Tensor sample_;
  std::vector<at::Tensor> known_;  // in stages, the results of the latest pass
};

}  // namespace torch_vk
