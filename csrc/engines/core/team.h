// Neighbouring threads that share one job, such as a row. A workgroup holds one team or many.
#pragma once

#include "engines/core/fold.h"

namespace torch_vk {

class Teams {
 public:
  // Enough threads to read `length` neighbouring elements well.
  static int64_t size_for(const Launch& launch, int64_t length);

  Teams(Launch& launch, int64_t jobs, int64_t size);

  Grid grid(int64_t elements_per_job) const;

  // Within the kernel. Spare teams repeat the last job with no elements, since they must reach each barrier.
  Value job() const;
  Value is_leader() const;
  void each(Value begin, Value end, c10::function_ref<void(Value)> body) const;
  // Gives every member the merged state; zeros for an empty range.
  Values fold(const Fold& fold, Value begin, Value end, c10::function_ref<Values(Value)> state_at) const;
  // The same, where `visit` hands this member's states to `absorb`. The first `members` have some.
  using Absorb = c10::function_ref<void(const Values&)>;
  Values fold_own(const Fold& fold, Value members, c10::function_ref<void(Absorb)> visit) const;

  // Each member's `own` follows that of the one before. The first `members` have one.
  struct Scanned {
    Values before;  // of all earlier members; it means nothing for the first
    Values total;
  };
  Scanned scan(const Fold& fold, const Values& own, Value members) const;

  Value member() const;
  // The position that `each` gives this member in some round, counted from the range's start.
  Value position(Value round) const { return member() + (round << log_size_); }
  Value has_job() const { return own_job() < jobs_; }

 private:
  Value own_job() const;
  Values merge(const Fold& fold, const Values& own, Value members_with_elements,
               Variables* before = nullptr) const;

  int64_t host_jobs_;
  int64_t host_size_;
  uint32_t workgroup_size_;
  bool solo_;
  Value jobs_;
  Value log_size_;
};

}  // namespace torch_vk
