// A team for each slice of a column. A slice's share of a sum over the column stays in memory, and the teams
// of the next launch add the shares up, so a sum needs no launch of its own.
#pragma once

#include "engines/rowwise/team_scratch.h"
#include "ops/linalg/common/matrices.h"

namespace torch_vk::linalg {

using tune::kSlice;

// Within a formula.
struct Slice {
  // For each of its elements, with the place in the slice and in the column.
  void each(c10::function_ref<void(Value own, Value place)> body) const;
  // The sums that `Slices` was made for. Each goes to its slot of `sums`.
  void add_up(c10::function_ref<Value(Value sum, Value addend)> element) const;

  const TeamScratch& team;
  TeamScratch::ScratchArray sums;
  std::array<TeamScratch::ScratchArray, 3> vectors;  // of kSlice slots each
  Value batch, number, first, count;
  Value sum_count, addends, strands;
};

class Slices : public Launch {
 public:
  struct Work {
    int64_t length;   // of the column
    int64_t results;  // that each team writes
    int64_t sums = 0;
    int64_t addends = 0;  // of each sum
  };

  Slices(const char* name, const at::Tensor& like) : Launch(name, like.device()), like_(like) {}

  void run(const Work& work, Keyed<void(const Slice&)> formula);

 private:
  at::Tensor like_;
};

}  // namespace torch_vk::linalg
