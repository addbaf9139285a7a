// Cuts a kernel's long loop into segments, one launch each, where even a piece that only just fills the
// device would outlast the watchdog. Threads carry their running sums from segment to segment unrounded, so
// no bit changes.
#pragma once

#include "launch/launch.h"

namespace torch_vk {

// Moves a thread's numbers to memory, or back in the same order.
class SavedSums {
 public:
  SavedSums(const Pointer& own, bool saves) : own_(own), saves_(saves), offset_(0) {}

  bool saves() const { return saves_; }
  void move(const LocalArray& numbers, Value position);

 private:
  Pointer own_;
  bool saves_;
  Variable offset_;
};

class LoopSegments {
 public:
  static constexpr int64_t kUnit = 512;  // steps; it divides every segment's length

  using Carry = c10::function_ref<void(SavedSums&)>;

  // A single one.
  explicit LoopSegments(const Grid& grid = {}) : grid_(grid) {}
  // The grid's thread_cost is that of all the `steps`. Each thread carries up to `carried` numbers. A check
  // asks for the `shortest` segments.
  LoopSegments(Launch& launch, const Grid& grid, int64_t steps, ScalarType type, int64_t carried,
               bool shortest);

  // Whether so many simple operations, in as few workgroups as fill the device, could need several.
  static bool may_cut(const Launch& launch, double cost);

  void dispatch(Launch& launch, Keyed<void()> formula);

  // All below is for the formula.
  bool are_several() const { return count_ > 1; }

  // This segment's share of a range, within a loop that starts at `origin`. It may be empty.
  std::pair<Value, Value> share(Value origin, Value begin, Value end) const;

  void in_first(Statements body) const;
  // Around the loop: the threads take up their numbers, run it, and go on only after its last segment.
  void carry_through(Carry carry, Statements loop) const;

 private:
  Grid grid_;
  int64_t length_ = 0;
  int64_t count_ = 1;
  int64_t carried_ = 0;
  Pointer memory_;
  Value first_step_, end_step_, is_last_;
};

}  // namespace torch_vk
