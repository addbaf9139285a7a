// The GLSL text of the kernel that this thread is generating. For the engines, not for operators.
#pragma once

#include <c10/util/FunctionRef.h>

#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "expr/control.h"
#include "vulkan/base/capabilities.h"

namespace torch_vk {

// Scalar words come first among the arguments, then the indices.
struct Signature {
  const char* name;
  uint32_t workgroup_size;
  size_t scalar_words;
  size_t total_words;
  bool wide;                            // indices are 64-bit
  std::optional<size_t> log_word = {};  // where the address of the log of its accesses is
  int skipped_barrier = -1;             // for tests of that log
};

class Code {
 public:
  // Becomes this thread's current one while it lives.
  Code(const Signature& signature, const vulkan::Capabilities& capabilities);
  ~Code();
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;

  const Signature signature;
  const vulkan::Capabilities& capabilities;
  uint32_t subgroup_size = 0;  // that the pipeline must ask for, if any
  bool coherent = false;       // its threads see each other's stores, after a barrier or an atomic
  int barriers = 0;
  std::map<const float*, LocalArray> tables;

  ScalarType index_type() const { return signature.wide ? c10::kLong : c10::kInt; }

  // Expressions.
  std::string argument(size_t word, ScalarType dtype);
  std::string index_argument(size_t slot);
  std::string call(const std::string& function, const std::vector<std::string>& arguments);
  std::string encode(Value x, ScalarType dtype);

  // Statements.
  using Mark = std::list<std::string>::iterator;
  Mark line(const std::string& statement);
  Value fresh(ScalarType type);
  Value define(ScalarType type, const std::string& expression, double cost = 1);
  Value decode(const std::string& raw, ScalarType dtype);
  std::string define_raw(const std::string& expression);
  Mark block(const std::string& header, c10::function_ref<void()> body);
  // Puts what `emit` emits just before an earlier line.
  void insert_before(Mark mark, c10::function_ref<void()> emit);
  void at_start(c10::function_ref<void()> emit) { insert_before(lines_.begin(), emit); }

  // Outside functions.
  void global(const std::string& declaration);
  void function(const std::string& name, ScalarType result, c10::ArrayRef<ScalarType> parameters,
                c10::function_ref<Value(const Values&)> body);

  // Roughly how many simple operations one pass through the text takes.
  double cost() const { return cost_; }
  double cost_of(std::string_view function) const;
  void add_cost(double cost) { cost_ += cost; }

  std::string finish() const;

 private:
  std::string word_argument(size_t word) const;

  Code* const outer_;
  std::vector<std::string_view> includes_;
  std::string globals_;
  std::list<std::string> lines_;
  Mark cursor_ = lines_.end();
  int next_local_ = 0;
  double cost_ = 0;
};

Code& code();

}  // namespace torch_vk
