#include "expr/control.h"

#include "expr/code.h"
#include "expr/logging.h"
#include "vulkan/base/errors.h"
#include "vulkan/base/fault_messages.h"

namespace torch_vk {
namespace {

using vulkan::FaultKind;

std::string test_of(Value condition) { return convert(condition, c10::kBool).glsl(); }

void report_unless(Value condition, FaultKind kind, const std::string& message, Value value, Value bound) {
  const uint32_t id = vulkan::register_fault_message(code().signature.name + message);
  when(!condition, [&] {
    std::vector<std::string> arguments{std::to_string(static_cast<int>(kind)) + "u",
                                       std::to_string(id) + "u"};
    for (const Value& detail : {value, bound}) arguments.push_back(convert(detail, c10::kLong).glsl());
    code().line(code().call("report_fault", arguments) + ";");
  });
}

}  // namespace

Variable::Variable(Value initial) : name_(code().define(initial.type(), initial.glsl(), 0)) {}

Variable& Variable::operator=(Value next) {
  code().line(name_.glsl() + " = " + convert(next, name_.type()).glsl() + ";");
  return *this;
}

Variable::operator Value() const { return code().define(name_.type(), name_.glsl(), 0); }

Variables::Variables(const Values& initial) : items_(initial.begin(), initial.end()) {}

Variables& Variables::operator=(const Values& next) {
  TORCH_INTERNAL_ASSERT(next.size() == items_.size());
  for (size_t i = 0; i < next.size(); ++i) items_[i] = next[i];
  return *this;
}

void when(Value condition, Statements then) { code().block("if (" + test_of(condition) + ")", then); }

void when(Value condition, Statements then, Statements otherwise) {
  when(condition, then);
  code().block("else", otherwise);
}

Value value_if(Value condition, c10::function_ref<Value()> compute, Value otherwise) {
  // The type is known only once the branch has been generated.
  const auto before = code().line("");
  std::optional<Variable> result;
  when(condition, [&] {
    const Value computed = compute();
    code().insert_before(before,
                         [&] { result.emplace(convert(otherwise, common_type({computed, otherwise}))); });
    result.value() = computed;
  });
  return result.value();
}

void loop(Value begin, Value end, c10::function_ref<void(Value)> body) { loop(begin, end, 1, body); }

void loop(Value begin, Value end, Value step, c10::function_ref<void(Value)> body) {
  Variable counter(convert(begin, common_type({begin, end, step})));
  loop_while([&] { return counter < end; },
             [&] {
               body(counter);
               counter += step;
             });
}

// Tested at the bottom. After a break at the top, lavapipe still runs the body once with no active thread,
// which costs time, and crashes on a load whose address was never set.
// The test at the top never fails, but must stay: with a single exit at the bottom, SwiftShader lets later
// rounds overwrite the variables of threads that have left.
void loop_while(c10::function_ref<Value()> condition, Statements body) {
  when(condition(), [&] {
    const double before = code().cost();
    const auto opening = code().block("while (true)", [&] {
      break_if(!condition());
      body();
      break_if(!condition());
    });
    constexpr double kMostUnrolled = 60;
    if (code().cost() - before > kMostUnrolled) opening->insert(0, "[[dont_unroll]] ");
  });
}

void break_if(Value condition) { code().line("if (" + test_of(condition) + ") break;"); }

void end_thread() { code().line("return;"); }

void unroll(int count, c10::function_ref<void(Value)> body) {
  if (count == 1) return body(0);
  const Value counter = code().fresh(c10::kInt);
  const std::string name = counter.glsl();
  const double before = code().cost();
  code().block(
      "[[unroll]] for (int " + name + " = 0; " + name + " < " + std::to_string(count) + "; ++" + name + ")",
      [&] { body(counter); });
  code().add_cost((code().cost() - before) * (count - 1));
}

void outside_main_loop(Statements body) {
  constexpr double kShare = 1.0 / 32;
  const double before = code().cost();
  body();
  code().add_cost((code().cost() - before) * (kShare - 1));
}

Value bisect(Value begin, Value end, c10::function_ref<Value(Value position)> too_early) {
  const ScalarType type = common_type({begin, end});
  Variable low(convert(begin, type));
  Variable high(convert(end, type));
  loop_while([&] { return low < high; },
             [&] {
               const Value middle = low + ((high - low) >> 1);
               const Value go_up = too_early(middle);
               low = select(go_up, middle + 1, low);
               high = select(go_up, high, middle);
             });
  return low;
}

LocalArray::LocalArray(Scope scope, ScalarType type, int64_t length)
    : name_(code().fresh(compute_type(type))), scope_(scope), length_(length) {
  const std::string declaration = glsl_type(type) + " " + name_.glsl() + "[" + std::to_string(length) + "];";
  if (scope == kWorkgroup) {
    code().global("shared " + declaration);
  } else {
    code().line(declaration);
  }
}

Value LocalArray::operator[](Value position) const {
  const std::string element = convert(position, c10::kInt).glsl();
  if (scope_ == kWorkgroup) log_shared_access(LogKind::kSharedRead, {glsl(), length_}, element);
  return code().define(name_.type(), glsl() + "[" + element + "]");
}

void LocalArray::set(Value position, Value value) const {
  const std::string element = convert(position, c10::kInt).glsl();
  if (scope_ == kWorkgroup) log_shared_access(LogKind::kSharedWrite, {glsl(), length_}, element);
  code().line(glsl() + "[" + element + "] = " + convert(value, name_.type()).glsl() + ";");
}

Value look_up(std::span<const float> table, Value position) {
  const auto [known, is_new] =
      code().tables.try_emplace(table.data(), LocalArray::kWorkgroup, c10::kFloat, table.size());
  const LocalArray& entries = known->second;
  if (is_new) {
    code().at_start([&] {
      outside_main_loop([&] {
        when(thread_index() == 0, [&] {
          for (size_t i = 0; i < table.size(); ++i) entries.set(literal(i), literal(table[i]));
        });
        barrier();
      });
    });
  }
  return entries[position];
}

Value group_index() { return call(code().index_type(), glsl_type(code().index_type()) + "_group", {}); }

Value thread_index() { return call(c10::kInt, "i32_thread", {}); }

Value swap_with_neighbour(Value own, Value distance) {
  const std::string raw = code().encode(own, own.type());
  return code().decode(code().define_raw(code().call("swap_with_neighbour", {raw, distance.glsl()})),
                       own.type());
}

void barrier(bool with_tensors) {
  if (code().barriers++ == code().signature.skipped_barrier) return;
  log_barrier(LogKind::kBarrier);
  if (with_tensors) code().line("memoryBarrierBuffer();");
  code().line("barrier();");
}

void fault_unless(Value condition, const char* message) {
  report_unless(condition, FaultKind::kCheck, std::string(": ") + message, 0, 0);
}

void check_divisor(Value divisor) {
  if (divisor.is_integral()) report_unless(divisor != 0, FaultKind::kZeroDivision, "", 0, 0);
}

CheckedIndex check_index(Value index, Value size, Negatives negatives) {
  const Value wrapped = negatives == Negatives::kWrap ? select(index < 0, index + size, index) : index;
  const Value valid = wrapped >= 0 && wrapped < size;
  report_unless(valid, FaultKind::kIndex, "", index, size);
  return {select(valid, convert(wrapped, code().index_type()), 0), valid};
}

}  // namespace torch_vk
