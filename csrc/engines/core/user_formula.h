// A formula that is known only at run time: a user's function under torch.compile.
#pragma once

#include <functional>

#include "launch/launch.h"

namespace torch_vk {

// Lives as long as its launch, and is called within the kernel.
class UserFormula {
 public:
  using Results = c10::ArrayRef<size_t>;  // by their numbers

  struct Source {
    // Adds to a launch the formula's arguments, and all that its text depends on.
    std::function<std::shared_ptr<UserFormula>(Launch&)> add_to;
    double cost = 0;  // in simple operations

    explicit operator bool() const { return static_cast<bool>(add_to); }
  };

  virtual ~UserFormula() = default;

  // Computes only what is wanted.
  virtual Values operator()(const Values& arguments, Results wanted) = 0;
  // For calls within `body` that share some arguments: computes now what needs no others, which are absent.
  virtual void with_shared(const Values& arguments, Results wanted, Statements body) = 0;
};

}  // namespace torch_vk
