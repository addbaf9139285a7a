// Which weights dropout keeps. One draw of 128 bits decides for eight neighbouring keys of a query.
#pragma once

#include "engines/attention/problem.h"
#include "engines/core/random.h"

namespace torch_vk::attention {

class Dropout {
 public:
  static constexpr int kKeysInDraw = 8;

  Dropout(Launch& launch, const Problem& problem);

  bool is_active() const { return active_; }

  // A UInt32 with a bit for each of `count` keys, set if it is kept. `first_key` is a multiple of `count`,
  // which is a power of two.
  Value kept(Value sample, Value head, Value position, Value first_key, int count) const;
  // Drops or scales a number by one of those bits.
  Value apply(Value number, Value kept, Value bit) const;

 private:
  bool active_;
  Random random_;
  Value limit_;  // smaller draws are dropped
  Value factor_;
  Value heads_, queries_, first_query_, draws_;
};

}  // namespace torch_vk::attention
