// Gathers calls of one Pointwise operator on many tensors into one launch.
#pragma once

#include "engines/elementwise/pointwise.h"
#include "launch/deferred.h"

namespace torch_vk {

class PointwiseBatch final : DeferredWork {
 public:
  // The calls that `calls` makes on this thread take effect in their order, by the time that this returns.
  static void gather(c10::function_ref<void()> calls);

  // False if no batch is open, or if the call does not suit one. `input_dtypes` and `argument_dtype` are what
  // the formula receives.
  static bool try_add(const Pointwise& op, const at::TensorIteratorBase& iter,
                      c10::ArrayRef<ScalarType> input_dtypes, c10::ArrayRef<c10::Scalar> arguments,
                      ScalarType argument_dtype);

 private:
  // One of the formula's values, over all calls.
  struct Parameter {
    enum Kind : uint8_t { kNumber, kElements, kSingle, kElementsOrSingle };

    Kind kind;
    ScalarType dtype;
    std::vector<at::Tensor> tensors = {};
    std::vector<std::byte> numbers = {};
  };
  using Parameters = c10::SmallVector<Parameter, 4>;

  PointwiseBatch() = default;

  bool continues_with(const Pointwise& op, const at::Tensor& out, const Parameters& wanted) const;
  void run() override;
  void launch(size_t first, size_t count) const;

  static inline thread_local PointwiseBatch* open_ = nullptr;

  std::optional<Pointwise> op_;
  Parameters parameters_;
  std::vector<at::Tensor> outputs_;
};

}  // namespace torch_vk
