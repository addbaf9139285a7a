// A formula runs once for each key, so all that it depends on must be in the key. These two types see to that
// for other formulas and for plans: neither can be used until it has passed through Launch::specialize.
// `make lint` looks for single numbers that have not, and the tests generate each kernel again at each
// launch.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace torch_vk {

class Launch;

// A borrowed lambda that generates part of a kernel. The key holds just which lambda it is. So all that it
// captures must be a handle from the same launch (a Value, Array or Output), or be in the key too.
template <class Signature>
class Keyed {
 public:
  template <class Lambda>
    requires(!std::is_same_v<Lambda, Keyed>)
  Keyed(const Lambda& lambda) : function_(lambda), identity_(&tag<Lambda>) {
    static_assert(std::is_class_v<Lambda>, "a function pointer's type does not identify it");
  }

 private:
  friend class Launch;

  template <class Lambda>
  static inline char tag;

  c10::function_ref<Signature> function_;
  const void* identity_;
};

// A bool that leaves no padding among a plan's ints.
using Flag = int32_t;

// A plan that is in a launch's key with all of its fields. Code that writes a kernel takes this, not the
// plan.
template <class Plan>
class Specialized : public Plan {
  static_assert(std::has_unique_object_representations_v<Plan>,
                "a plan's bytes are its key, so it may have no padding");

  friend class Launch;
  explicit Specialized(const Plan& plan) : Plan(plan) {}
};

}  // namespace torch_vk
