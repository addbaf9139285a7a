// Gives meaning to the handles that an Iteration hands out, within one stretch of a kernel.
#pragma once

#include <functional>
#include <map>

#include "expr/code.h"

namespace torch_vk {

class Binding {
 public:
  using Resolver = std::function<Value(int64_t slot)>;
  using Storer = std::function<void(int64_t slot, Value value)>;

  // For a stretch that is repeated for each lane of a pack.
  struct Lanes {
    Code::Mark before;
    std::function<bool(int64_t slot)> share;
  };

  // Is the innermost one while it lives.
  Binding(Resolver resolver, Storer storer, std::optional<Lanes> lanes = {})
      : resolver_(std::move(resolver)),
        storer_(std::move(storer)),
        lanes_(std::move(lanes)),
        start_(code().line("")),
        outer_(std::exchange(innermost_, this)) {}
  ~Binding() { innermost_ = outer_; }
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;

  static Binding& innermost() {
    TORCH_INTERNAL_ASSERT(innermost_ != nullptr, "an input or output was used outside its iteration");
    return *innermost_;
  }

  // A handle is computed once, at the start of the stretch, so inputs are read before any store.
  Value resolve(int64_t slot) {
    if (!resolved_.contains(slot)) code().insert_before(start_, [&] { resolved_[slot] = resolver_(slot); });
    return resolved_[slot];
  }

  void store(int64_t slot, Value value) const { storer_(slot, value); }

  // Whether a handle has one value for all lanes of the current pack, if there is any.
  static bool is_shared(Value handle) {
    const std::optional<int64_t> slot = handle.bound_slot();
    return innermost_ != nullptr && innermost_->lanes_ && (!slot || innermost_->lanes_->share(*slot));
  }
  // What `body` computes from such handles is computed once for the pack.
  static void before_lanes(c10::function_ref<void()> body) {
    code().insert_before(innermost().lanes_.value().before, body);
  }

 private:
  static inline thread_local Binding* innermost_ = nullptr;

  Resolver resolver_;
  Storer storer_;
  std::optional<Lanes> lanes_;
  Code::Mark start_;
  Binding* outer_;
  std::map<int64_t, Value> resolved_;
};

}  // namespace torch_vk
