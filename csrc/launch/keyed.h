#pragma once

#include <c10/util/FunctionRef.h>

namespace torch_vk {

// A borrowed lambda that generates part of a kernel. It runs only on a cache miss, and the kernel's
// key holds just which lambda it is. So all that it captures must be a handle from the same launch
// (a Value, Array or Output), or have gone through Launch::specialize. `make lint` refuses anything else.
template <class Signature>
class Keyed : public c10::function_ref<Signature> {
 public:
  template <class Lambda>
    requires(!std::is_same_v<Lambda, Keyed>)
  Keyed(const Lambda& lambda) : c10::function_ref<Signature>(lambda), identity_(&tag<Lambda>) {
    static_assert(std::is_class_v<Lambda>, "a function pointer's type does not identify it");
  }

  const void* identity() const { return identity_; }

 private:
  template <class Lambda>
  static inline char tag;

  const void* identity_;
};

}  // namespace torch_vk
