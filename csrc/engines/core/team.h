// Neighbouring threads that share one job, such as a row. A workgroup holds one team or many.
#pragma once

#include "engines/core/fold.h"

namespace torch_vk {

// Which job each thread has, and its place in that job's team. Sizes are powers of two.
class Seating {
 public:
  // `solo` promises teams of one. With `interleaved`, neighbouring threads take neighbouring jobs.
  Seating(Launch& launch, int64_t jobs, int64_t size, uint32_t workgroup_size, bool solo,
          bool interleaved = false);

  Grid grid(int64_t steps_per_job) const;

  // Within the kernel. Spare teams repeat the last job with no elements, since they must reach each barrier.
  Value job() const { return minimum(own_job(), jobs_ - 1); }
  Value has_job() const { return own_job() < jobs_; }
  Value team() const;  // within the workgroup
  Value member() const;
  Value is_leader() const { return has_job() && member() == 0; }
  // The members share the range.
  void each(Value begin, Value end, c10::function_ref<void(Value)> body) const;
  // The position that `each` gives this member in some round, counted from the range's start.
  Value position(Value round) const { return member() + (round << log_size_); }

  bool is_solo() const { return solo_; }

 protected:
  Value log_size() const { return log_size_; }

 private:
  Value own_job() const;

  int64_t host_jobs_;
  int64_t host_size_;
  uint32_t workgroup_size_;
  bool solo_;
  Value jobs_;
  Value log_size_;
  Value log_teams_;  // if they are interleaved
};

// Teams that merge their members' states.
class Teams : public Seating {
 public:
  // Enough threads to read `length` neighbouring elements well.
  static int64_t size_for(const Launch& launch, int64_t length);

  Teams(Launch& launch, int64_t jobs, int64_t size);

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

 private:
  Values merge(const Fold& fold, const Values& own, Value members_with_elements,
               Variables* before = nullptr) const;
};

}  // namespace torch_vk
