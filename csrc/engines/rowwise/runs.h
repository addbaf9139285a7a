// Folds each run of equal places along one dim, in parallel however long the runs are.
#pragma once

#include "engines/rowwise/scan.h"

namespace torch_vk {

class Runs : public Scan {
 public:
  // `places` broadcasts to `shape` outside `dim`. Runs of a negative place are skipped.
  Runs(const char* name, c10::IntArrayRef shape, int64_t dim, const at::Tensor& places)
      : Scan(name, places.device(), shape, dim),
        place_(input(places)),
        position_(coordinate(dim)),
        places_(reads(places, dim)) {}

  Value place() const { return place_; }

  // The fold's state is the place and then the element's values. `finish` runs once for each run.
  void run_each(const Fold& fold, Keyed<Values()> unkeyed_element,
                Keyed<void(const Values&)> unkeyed_finish) {
    const auto element = specialize(unkeyed_element);
    const auto finish = specialize(unkeyed_finish);
    run(
        fold,
        [&] {
          Values state = element();
          state.insert(state.begin(), place_);
          return state;
        },
        [&](const Values& state) {
          const Value last = places_.size(0) - 1;
          const Value ends_run = position_ == last || places_.load(minimum(position_ + 1, last)) != place_;
          when(ends_run && place_ >= 0, [&] { finish(state); });
        });
  }

 private:
  Value place_;
  Value position_;
  Array places_;
};

}  // namespace torch_vk
