#include "expr/code.h"

#include <algorithm>

#include "expr/logging.h"
#include "vulkan/queue/dispatch.h"
#include "vulkan/shader/shader_library.h"

namespace torch_vk {
namespace {

thread_local Code* current_code = nullptr;

std::string joined(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

std::string function_text(const std::string& header, const std::list<std::string>& lines) {
  std::string text = "\n" + header + " {\n";
  size_t depth = 1;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    depth -= line.starts_with('}') ? 1 : 0;
    text += std::string(2 * depth, ' ') + line + "\n";
    depth += line.ends_with('{') ? 1 : 0;
  }
  return text + "}\n";
}

}  // namespace

Code& code() {
  TORCH_INTERNAL_ASSERT(current_code != nullptr, "a Value was used outside a kernel's formula");
  return *current_code;
}

Code::Code(const Signature& signature, const vulkan::Capabilities& capabilities)
    : signature(signature), capabilities(capabilities), outer_(std::exchange(current_code, this)) {}

Code::~Code() { current_code = outer_; }

std::string Code::word_argument(size_t word) const {
  const size_t pushed = vulkan::pushed_words(signature.total_words, capabilities.max_push_bytes);
  return (word < pushed ? "ARGUMENT(" : "SPILLED_ARGUMENT(") + std::to_string(word) + ")";
}

std::string Code::argument(size_t word, ScalarType dtype) {
  std::vector<std::string> words(4, "0u");
  for (size_t i = 0; i * 4 < c10::elementSize(dtype); ++i) words[i] = word_argument(word + i);
  if (dtype == c10::kInt) return "int(" + words[0] + ")";
  if (dtype == c10::kUInt32) return words[0];
  return call("decode_" + storage_name(dtype), {"uvec4(" + joined(words) + ")"});
}

std::string Code::index_argument(size_t slot) {
  return argument(signature.scalar_words + slot * (signature.wide ? 2 : 1), index_type());
}

std::string Code::call(const std::string& function, const std::vector<std::string>& arguments) {
  const auto file = vulkan::file_defining(function);
  TORCH_CHECK_NOT_IMPLEMENTED(file, signature.name, ": not implemented for this dtype on vk (no ", function,
                              ")");
  if (std::ranges::find(includes_, *file) == includes_.end()) includes_.push_back(*file);
  return function + "(" + joined(arguments) + ")";
}

std::string Code::encode(Value x, ScalarType dtype) {
  std::vector arguments{x.glsl()};
  // This format has no infinity. PyTorch overflows to its largest number since 2.13, and to NaN before.
  if (dtype == c10::kFloat8_e4m3fn) arguments.push_back(std::to_string(c10::Float8_e4m3fn(1e6F).x) + "u");
  // Between its two least numbers PyTorch rounds to the nearest since 2.16, and up before.
  if (dtype == c10::kFloat8_e8m0fnu)
    arguments.emplace_back(c10::Float8_e8m0fnu(0x1.4p-127F).x == 0 ? "0x600000u" : "0x400001u");
  return call("encode_" + storage_name(dtype), arguments);
}

Code::Mark Code::line(const std::string& statement) { return lines_.insert(cursor_, statement); }

Value Code::fresh(ScalarType type) { return {Value::Source::kLocal, next_local_++, type}; }

Value Code::define(ScalarType type, const std::string& expression, double cost) {
  const Value local = fresh(type);
  line(glsl_type(type) + " " + local.glsl() + " = " + expression + ";");
  cost_ += cost;
  return local;
}

Value Code::decode(const std::string& raw, ScalarType dtype) {
  return define(compute_type(dtype), call("decode_" + storage_name(dtype), {raw}));
}

std::string Code::define_raw(const std::string& expression) {
  const std::string name = "raw" + std::to_string(next_local_++);
  line("uvec4 " + name + " = " + expression + ";");
  return name;
}

Code::Mark Code::block(const std::string& header, c10::function_ref<void()> body) {
  const auto opening = line(header + " {");
  body();
  line("}");
  return opening;
}

void Code::insert_before(Mark mark, c10::function_ref<void()> emit) {
  const Mark resume = std::exchange(cursor_, mark);
  emit();
  cursor_ = resume;
}

void Code::global(const std::string& declaration) { globals_ += declaration + "\n"; }

void Code::function(const std::string& name, ScalarType result, c10::ArrayRef<ScalarType> parameters,
                    c10::function_ref<Value(const Values&)> body) {
  Values arguments;
  std::vector<std::string> declared;
  for (const ScalarType type : parameters) {
    arguments.push_back(fresh(type));
    declared.push_back(glsl_type(type) + " " + arguments.back().glsl());
  }
  const bool returns = result != ScalarType::Undefined;
  const auto start = line("");
  const Value returned = body(arguments);
  if (returns) line("return " + convert(returned, result).glsl() + ";");
  std::list<std::string> own;
  own.splice(own.end(), lines_, start, cursor_);
  global(
      function_text((returns ? glsl_type(result) : "void") + " " + name + "(" + joined(declared) + ")", own));
}

double Code::cost_of(std::string_view function) const {
  constexpr std::array<std::string_view, 6> kArithmetic{"add", "sub", "mul", "mad", "fma", "ldexp"};
  constexpr std::array<std::string_view, 22> kSimple{
      "eq",       "lt",      "le",      "neg",   "abs",    "and",     "or",       "xor",
      "shl",      "shr",     "error",   "half",  "isnan",  "isinf",   "isfinite", "signbit",
      "copysign", "maximum", "minimum", "group", "thread", "prepared"};
  const std::string_view last = function.substr(function.rfind('_') + 1);
  if (std::ranges::count(kSimple, last) > 0) return 3;
  // These loop over a series in integer arithmetic, with or without native doubles.
  constexpr std::array<std::string_view, 4> kSeries{"igamma", "igammac", "zeta", "derivative"};
  if (std::ranges::count(kSeries, last) > 0) return 30000;
  const double unit = !function.starts_with("f64") ? 1 : capabilities.native.float64 ? 8 : 60;
  const bool quick =
      std::ranges::count(kArithmetic, last) > 0 || function.find("_from_") != std::string_view::npos;
  return quick ? unit : 30 * unit;
}

std::string Code::finish() const {
  const size_t pushed = vulkan::pushed_words(signature.total_words, capabilities.max_push_bytes);
  std::string text =
      c10::str("#define WORKGROUP_SIZE ", std::to_string(signature.workgroup_size),
               "\n#define ARGUMENT_WORDS ", std::to_string(signature.total_words), "\n#define PUSHED_WORDS ",
               std::to_string(pushed), "\n#include \"kernels/prelude.glsl\"\n");
  if (coherent) text += "#define COHERENT coherent\n";
  if (const auto word = signature.log_word) {
    text += c10::str("#define LOG_ADDRESS uvec2(", word_argument(*word), ", ", word_argument(*word + 1),
                     ")\n#define LOG_LENGTH ", std::to_string(kLogLength), "u\n");
  }
  for (const std::string_view file : includes_) text += c10::str("#include \"", file, "\"\n");
  return text + globals_ + function_text("void run()", lines_);
}

}  // namespace torch_vk
