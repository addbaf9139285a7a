// A program on the engines: Map if it has no folds, and otherwise Rows, or Reduce for each pass. One
// without folds may also end a product, or serve many tensors in one launch.
#pragma once

#include "compile/interpreter.h"
#include "engines/rowwise/reduce.h"

namespace torch_vk::compile {

class FusedKernel {
 public:
  FusedKernel(const std::string& name, Program program);

  void operator()(const Call& call) const;
  // After `multiply` has filled the call's tensor `result`, and if it can, within that launch. Nothing else
  // reads that tensor unless it is `kept`.
  void run_after(Statements multiply, size_t result, bool kept, const Call& call) const;
  // For calls that do not depend on each other.
  void run_all(c10::ArrayRef<Call> calls) const;

 private:
  // What one launch does.
  struct Stage {
    std::vector<Ids> passes;  // each holds the folds that share one walk along the row
    Ids row_stores;
    Ids element_stores;
    Ids kept;  // its folds that a later launch needs

    // These follow from the above.
    Ids stores;
    Ids with_arguments;  // the instructions that need any
    Ids earlier_folds;
  };

  using Results = std::map<size_t, at::Tensor>;  // of folds, for each row

  Stage completed(Stage stage) const;
  Interpreter begin(const Stage& stage, const Call& call, Iteration& launch) const;
  Fold fold_of(const Ids& pass, int64_t length) const;
  Value position_for(const Stage& stage, RowIteration& launch) const;
  Values elements(const Ids& pass, Interpreter& run, Value position) const;
  void set_results(const Ids& pass, const Values& results, bool empty, Interpreter& run) const;

  // A tensor in the loop's shape, if the program reads it all and in just one way.
  at::Tensor sole_view_of(const Call& call, size_t tensor) const;
  bool may_join(const Call& call, const Call& first) const;
  void run_as_lists(c10::ArrayRef<Call> calls) const;

  bool run_in_rows(const Call& call, c10::Device device) const;
  void run_reduce(const Stage& stage, const Call& call, c10::Device device, Results& results) const;
  void run_map(const Stage& stage, const Call& call, c10::Device device, const Results& results) const;

  const char* name_;
  Program program_;
  const void* identity_;      // the same for all programs that give the same kernels
  std::vector<bool> varies_;  // for each instruction: whether it differs along a row
  std::vector<Stage> stages_;
  std::optional<Stage> at_once_;  // in place of several stages
};

}  // namespace torch_vk::compile
