// One kernel launch being put together: its key, its arguments and the memory that it touches.
// Each method returns a handle for the kernel's formula to capture.
#pragma once

#include <c10/core/Scalar.h>

#include <bitset>

#include "backend/runtime/address_lock.h"
#include "expr/control.h"
#include "expr/functions.h"
#include "launch/choices.h"
#include "launch/keyed.h"
#include "launch/operand.h"
#include "vulkan/device.h"

namespace torch_vk {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A positive number that the kernel divides non-negative indices by, without a division.
struct Divisor {
  Value size;
  Value multiplier;

  std::pair<Value, Value> divmod(Value dividend) const;
};

// A number as an element of some dtype.
struct alignas(16) RawElement : std::array<std::byte, 16> {};

// Refuses a number that the dtype cannot hold, as the CPU does.
RawElement checked_element(const c10::Scalar& number, ScalarType dtype);
// Rounds or wraps instead.
RawElement cast_element(const c10::Scalar& number, ScalarType dtype);

struct Grid {
  int64_t groups;
  uint32_t workgroup_size;  // at most 256; part of the key
  double repeats = 1;       // how often a thread runs the formula's loops, for the watchdog
  double thread_cost = 0;   // in their place, for a lean loop that the formula's text would overstate
};

class Launch {
 public:
  // `name` must be a string that lives for ever.
  Launch(const char* name, c10::Device device);

  // While set, making a launch on this thread raises.
  static inline thread_local bool forbidden = false;

  const char* name() const { return name_; }
  // Which of several kernels does the operator's work. It must live for ever too.
  void name_method(const char* method) { method_ = method; }
  c10::Device device() const { return location_; }
  const vulkan::Capabilities& capabilities() const { return device_->capabilities(); }
  bool emulates(ScalarType dtype) const;
  bool plans_for_gpu() const { return torch_vk::plans_for_gpu(capabilities()); }

  // Refuses a number that the dtype cannot hold, as the CPU does.
  Value scalar(const c10::Scalar& number, ScalarType dtype);
  // Rounds or wraps instead.
  Value cast_scalar(const c10::Scalar& number, ScalarType dtype);
  // The element at `data`, bit for bit.
  Value raw_scalar(const void* data, ScalarType dtype);
  // Its seed and offset, which a replayed graph changes.
  std::pair<Value, Value> stream(RandomStream stream);

  // A size or an offset. Indices are 32-bit in the kernel, unless any of them or any operand needs more.
  Value index(int64_t number);
  Values indices(c10::IntArrayRef numbers);
  Divisor divisor(int64_t number);
  // For an index that the formula computes, if it can exceed all those above.
  void will_reach(int64_t number);

  // Adds a bool, enum, small integer or function pointer to the key, so the formula may branch on it.
  template <class Choice>
    requires std::is_scalar_v<Choice>
  Choice specialize(Choice choice) {
    add_to_key(choice);
    return choice;
  }
  template <class Plan>
    requires std::is_class_v<Plan>
  [[nodiscard]] Specialized<Plan> specialize(const Plan& plan) {
    add_to_key(plan);
    return Specialized<Plan>(plan);
  }
  template <class Signature>
  [[nodiscard]] c10::function_ref<Signature> specialize(const Keyed<Signature>& formula) {
    add_to_key(formula.identity_);
    return formula.function_;
  }

  // An absent tensor gives an undefined handle. What is written may also be read.
  Array reads(const Operand& operand) { return array(operand, false); }
  Array writes(const Operand& operand) { return array(operand, true); }
  Pointer pointer(const Operand& operand, bool writes);

  void dispatch(const Grid& grid, Keyed<void()> formula) { dispatch(grid, {}, formula); }
  // The kernel reads the table by `table_word`. Its length is not part of the key.
  void dispatch(const Grid& grid, c10::ArrayRef<uint32_t> table, Keyed<void()> formula);

 protected:
  // With the accesses that have been declared. Captured if a graph is.
  void submit(vulkan::Dispatch work, uint32_t sanitized_threads = 0);
  // Declares an access, and gives its address without passing it to the kernel. 0 for an empty tensor.
  uint64_t access(const Operand& operand, bool writes);
  uint64_t last_address() const { return accesses_.back().begin; }
  size_t index_count() const { return indices_.size(); }
  int64_t written_count() const { return std::ranges::count_if(accesses_, &vulkan::Access::writes); }

 private:
  template <class Bytes>
  void add_to_key(const Bytes& it) {
    std::array<uint64_t, ceil_div(sizeof(Bytes), sizeof(uint64_t))> words{};
    std::memcpy(words.data(), &it, sizeof(Bytes));
    key_.append(words.begin(), words.end());
  }

  Array array(const Operand& operand, bool writes);
  size_t add_words(const void* data, size_t bytes);
  std::string kernel_name() const;

  AddressesInUse addresses_;
  const char* name_;
  const char* method_ = nullptr;
  std::bitset<static_cast<size_t>(ScalarType::NumOptions)> dtypes_;
  c10::Device location_;
  vulkan::Device* device_;
  c10::SmallVector<uint64_t, 24> key_;
  c10::SmallVector<uint32_t, 32> words_;
  c10::SmallVector<int64_t, 32> indices_;
  c10::SmallVector<vulkan::Access, 6> accesses_;
  c10::SmallVector<c10::Storage, 6> storages_;  // a temporary operand must outlive the recording
  c10::SmallVector<size_t, 1> stream_words_;
  bool wide_ = false;
};

// This thread within the whole launch.
Value global_index();

}  // namespace torch_vk
