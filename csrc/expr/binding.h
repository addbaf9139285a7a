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

  // Is the innermost one while it lives.
  Binding(Resolver resolver, Storer storer)
      : resolver_(std::move(resolver)),
        storer_(std::move(storer)),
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

 private:
  static inline thread_local Binding* innermost_ = nullptr;

  Resolver resolver_;
  Storer storer_;
  Code::Mark start_;
  Binding* outer_;
  std::map<int64_t, Value> resolved_;
};

}  // namespace torch_vk
