// An elementwise formula that follows a product, run on its results before they reach memory.
#pragma once

#include "engines/core/iteration.h"
#include "engines/matmul/operands/matrices.h"

namespace torch_vk {

// While it lives, a product on this thread that fills `result` in one go may run the formula too. If none
// has, the result is in memory, and the formula is still to be run.
class EpilogueOffer {
 public:
  // Adds the formula's operands, of which one input is `result`, and gives the formula.
  using Prepare = c10::function_ref<std::function<void()>(Iteration&)>;

  // `result` is dense, and has the formula's shape. Unless it is `kept`, it need not be stored.
  EpilogueOffer(at::Tensor result, bool kept, Prepare prepare);
  ~EpilogueOffer() { open_ = nullptr; }
  EpilogueOffer(const EpilogueOffer&) = delete;
  EpilogueOffer& operator=(const EpilogueOffer&) = delete;

  bool was_taken() const { return taken_; }

 private:
  friend class FusedEpilogue;
  static inline thread_local EpilogueOffer* open_ = nullptr;

  at::Tensor result_;
  bool kept_;
  Prepare prepare_;
  bool taken_ = false;
};

// A product's launch, with an offered formula.
class FusedEpilogue : public Iteration {
 public:
  // Null unless there is an offer for this result that pays. `store_width` results move in one access.
  static std::unique_ptr<FusedEpilogue> take_offer(const Launch& begun, const Matrices& result,
                                                   int store_width);

  FusedEpilogue(const Launch& begun, const EpilogueOffer& offer);

  bool keeps_result() const { return keeps_result_; }
  // Within the kernel, for neighbouring results. Their count divides their offset.
  void run(Value offset, const Values& results) const;

 private:
  bool keeps_result_;
  std::function<void()> formula_;
  size_t result_ = 0;  // among the operands
  std::optional<Packs> packs_, singles_;
};

}  // namespace torch_vk
