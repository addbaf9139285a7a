// Teams that each keep a job's data in workgroup memory, and work on it in several rounds.
// On a software renderer a team is one thread, and there are no barriers.
#pragma once

#include "engines/rowwise/reduce.h"

namespace torch_vk {

class TeamScratch {
 public:
  struct Demand {
    int64_t slots;  // of one team
    int64_t slot_bytes;
    int64_t members;  // that it can keep busy
  };

  class ScratchArray {
   public:
    ScratchArray(const LocalArray& all, Value first) : all_(all), first_(first) {}
    Value operator[](Value slot) const { return all_[first_ + slot]; }
    void set(Value slot, Value value) const { all_.set(first_ + slot, value); }
    ScratchArray from(Value slot) const { return {all_, first_ + slot}; }

   private:
    LocalArray all_;
    Value first_;
  };

  // A power of two.
  static int64_t most_slots(const Launch& launch, int64_t slot_bytes);

  // With `interleaved`, neighbouring threads take neighbouring jobs.
  TeamScratch(Launch& launch, int64_t jobs, const Demand& demand, bool interleaved = false);

  Grid grid(int64_t steps_per_job) const { return seating_.grid(steps_per_job); }

  // Within the kernel. Spare teams have the last job, but run no body.
  Value job() const { return seating_.job(); }
  ScratchArray new_array(ScalarType type) const;
  // The members share the range. All that they wrote to their scratch can be read afterwards.
  void each(Value begin, Value end, c10::function_ref<void(Value)> body) const;
  void once(Statements body) const {
    each(0, 1, [&](Value /*only*/) { body(); });
  }
  // What the members have read may be overwritten afterwards.
  void meet() const;

 private:
  struct Sizes {
    int64_t pitch;  // from one team's slots to the next one's
    int64_t teams;
    int64_t threads;
    int64_t capacity;
  };

  static Sizes sizes_for(const Launch& launch, const Demand& demand, bool interleaved);
  TeamScratch(Launch& launch, int64_t jobs, const Sizes& sizes, bool interleaved, bool solo);

  Seating seating_;
  int64_t capacity_;
  Value pitch_;
};

// Scratch for each row along one dim, or for each piece of one. The formula reaches rows through `reads` and
// `writes`.
class RowsInScratch : public RowIteration {
 public:
  RowsInScratch(const char* name, const at::TensorBase& like, int64_t dim)
      : RowIteration(name, like, dim_set(dim, like.dim())) {
    order_as(like);
  }

  void run(int64_t pieces, const TeamScratch::Demand& demand, int64_t steps,
           Keyed<void(const TeamScratch&, Value piece)> formula);
};

}  // namespace torch_vk
