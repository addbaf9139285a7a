// Variables, branches, loops, workgroup memory and faults within a formula.
// A Value made inside a branch or loop cannot be used after it; assign it to a Variable.
#pragma once

#include <c10/util/FunctionRef.h>

#include <bit>
#include <span>

#include "expr/value.h"

namespace torch_vk {

using Statements = c10::function_ref<void()>;

// Keeps the type of its first value; assignments convert to it.
class Variable {
 public:
  explicit Variable(Value initial);
  Variable(const Variable&) = delete;
  Variable(Variable&&) = default;
  ~Variable() = default;

  Variable& operator=(Value next);
  Variable& operator=(const Variable& next) { return *this = Value(next); }
  Variable& operator+=(Value term) { return *this = *this + term; }

  // The value at this point.
  operator Value() const;

 private:
  Value name_;
};

// Reads an argument or an input now, so that a loop does not read it in each round.
inline Value pinned(Value x) { return Variable(x); }

// Several variables that change together.
class Variables {
 public:
  explicit Variables(const Values& initial);
  Variables& operator=(const Values& next);
  operator Values() const { return {items_.begin(), items_.end()}; }

 private:
  std::vector<Variable> items_;
};

void when(Value condition, Statements then);
void when(Value condition, Statements then, Statements otherwise);

// `compute` runs only where the condition holds, so it may guard a load.
Value value_if(Value condition, c10::function_ref<Value()> compute, Value otherwise);

void loop(Value begin, Value end, c10::function_ref<void(Value)> body);
void loop(Value begin, Value end, Value step, c10::function_ref<void(Value)> body);
void loop_while(c10::function_ref<Value()> condition, Statements body);
void break_if(Value condition);
// Ends the thread. With a barrier still to come, all of its workgroup must end too.
void end_thread();
// From 0 to `count`, which the driver writes out, so that a LocalArray indexed by it stays in registers.
void unroll(int count, c10::function_ref<void(Value)> body);
// For what lies outside a kernel's main loop, so that the watchdog does not count it for each round.
void outside_main_loop(Statements body);

// By bisection, the first position from `begin` that is not `too_early`, or else `end`.
Value bisect(Value begin, Value end, c10::function_ref<Value(Value position)> too_early);

// For Map::run, how often a bisection of this many elements goes round.
inline int64_t bisection_steps(int64_t length) { return std::bit_width<uint64_t>(length); }

// An array in registers or in workgroup memory. Its length must follow from the kernel's key.
class LocalArray {
 public:
  enum Scope : uint8_t { kThread, kWorkgroup };

  LocalArray(Scope scope, ScalarType type, int64_t length);
  Value operator[](Value position) const;
  void set(Value position, Value value) const;
  std::string glsl() const { return name_.glsl(); }
  int64_t length() const { return length_; }

 private:
  Value name_;
  Scope scope_;
  int64_t length_;
};

// An entry of a table that lives for ever. The kernel puts it into workgroup memory as it starts.
Value look_up(std::span<const float> table, Value position);

// This workgroup within the launch, and this thread within the workgroup.
Value group_index();
Value thread_index();

// The value of the thread whose number differs in the one bit `distance`, below Arithmetic::shuffle_width.
// All threads must call it.
Value swap_with_neighbour(Value own, Value distance);

// All threads of the workgroup must reach it. Orders accesses to workgroup memory, and if asked, to tensors.
void barrier(bool with_tensors = false);

// Faults raise on the host by the next read. The kernel goes on, so it must still avoid the access.
void fault_unless(Value condition, const char* message);
void check_divisor(Value divisor);

struct CheckedIndex {
  Value index;  // 0 where it was out of range
  Value valid;
};

enum class Negatives : uint8_t { kRefuse, kWrap };

CheckedIndex check_index(Value index, Value size, Negatives negatives = Negatives::kRefuse);

}  // namespace torch_vk
