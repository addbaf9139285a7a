#include "launch/launch.h"

#include <ATen/Dispatch_v2.h>
#include <c10/core/DynamicCast.h>
#include <c10/util/irange.h>

#include <bit>

#include "backend/runtime/author.h"
#include "backend/runtime/devices.h"
#include "backend/runtime/faults.h"
#include "expr/code.h"
#include "launch/deferred.h"
#include "launch/kernel_cache.h"
#include "launch/sanitizer.h"
#include "vulkan/base/settings.h"

namespace torch_vk {
namespace {

// Leaves room for an index to step past the end of its range.
constexpr int64_t kLeastWideIndex = (int64_t{1} << 31) - (1 << 24);

enum Tag : uint64_t {
  kScalarTag = 1ULL << 40,
  kPointerTag = 2ULL << 40,
  kAbsentTag = 3ULL << 40,
  kLogTag = 4ULL << 40
};

// How many elements lie from the first to the last, or 0.
int64_t extent_of(const Operand& operand) {
  int64_t last = 0;
  for (size_t dim = 0; dim < operand.sizes.size(); ++dim) {
    if (operand.sizes[dim] == 0) return 0;
    last += (operand.sizes[dim] - 1) * operand.strides[dim];
  }
  return last + 1;
}

}  // namespace

RawElement checked_element(const c10::Scalar& number, ScalarType dtype) {
  RawElement element{};
  AT_DISPATCH_V2(dtype, "vk", AT_WRAP([&] {
                   const auto converted = number.to<scalar_t>();
                   std::memcpy(element.data(), &converted, sizeof(converted));
                 }),
                 AT_EXPAND(AT_ALL_TYPES_AND_COMPLEX), AT_EXPAND(AT_BAREBONES_UNSIGNED_TYPES), c10::kBool,
                 c10::kHalf, c10::kBFloat16, c10::kComplexHalf, AT_EXPAND(AT_FLOAT8_TYPES));
  return element;
}

RawElement cast_element(const c10::Scalar& number, ScalarType dtype) {
  RawElement element{};
  if (number.isComplex()) {
    c10::cast_and_store(dtype, element.data(), number.toComplexDouble());
  } else if (number.isFloatingPoint()) {
    c10::cast_and_store(dtype, element.data(), number.toDouble());
  } else if (number.type() == c10::kUInt64) {
    c10::cast_and_store(dtype, element.data(), number.toUInt64());
  } else {
    c10::cast_and_store(dtype, element.data(), number.toLong());
  }
  return element;
}

std::pair<Value, Value> Divisor::divmod(Value dividend) const {
  const Value quotient = code().signature.wide ? dividend / size
                                               : call(c10::kInt, "i32_div_prepared",
                                                      {convert(dividend, c10::kInt), size, multiplier});
  return {quotient, dividend - quotient * size};
}

Launch::Launch(const char* name, c10::Device device) : name_(name), location_(device) {
  TORCH_CHECK(device.is_privateuseone(), name,
              ": Expected all tensors to be on the same device, but found vk and ", device);
  TORCH_CHECK_NOT_IMPLEMENTED(!forbidden, name, " has a kernel of its own");
  device_ = &vulkan_device(device);
  wide_ = choices().wide_indices;
  specialize(name);
}

bool Launch::emulates(ScalarType dtype) const {
  const ScalarType part = c10::toRealValueType(dtype);
  return (part == c10::kDouble && !capabilities().native.float64) ||
         (part == c10::kLong && !capabilities().native.int64);
}

Value Launch::scalar(const c10::Scalar& number, ScalarType dtype) {
  return raw_scalar(checked_element(number, dtype).data(), dtype);
}

Value Launch::cast_scalar(const c10::Scalar& number, ScalarType dtype) {
  return raw_scalar(cast_element(number, dtype).data(), dtype);
}

Value Launch::raw_scalar(const void* data, ScalarType dtype) {
  key_.push_back(kScalarTag | static_cast<uint64_t>(dtype));
  return {Value::Source::kScalar, static_cast<int64_t>(add_words(data, c10::elementSize(dtype))), dtype};
}

std::pair<Value, Value> Launch::stream(RandomStream stream) {
  // A backward pass may run eagerly, and repeat the draws of a replayed forward pass.
  const auto draws = Graph::capturing() == nullptr ? CapturedDraws::behind(stream) : nullptr;
  if (draws) stream = draws->at(stream.offset);
  stream_words_.push_back(words_.size());
  return {raw_scalar(&stream.seed, c10::kUInt64), raw_scalar(&stream.offset, c10::kUInt64)};
}

Value Launch::index(int64_t number) {
  will_reach(number);
  indices_.push_back(number);
  return {Value::Source::kIndex, static_cast<int64_t>(indices_.size()) - 1, ScalarType::Undefined};
}

Values Launch::indices(c10::IntArrayRef numbers) {
  Values handles;
  specialize(numbers.size());
  for (const int64_t number : numbers) handles.push_back(index(number));
  return handles;
}

// Granlund and Montgomery's round-up method, for dividends below 2^31.
Divisor Launch::divisor(int64_t number) {
  const auto size = static_cast<uint64_t>(std::clamp<int64_t>(number, 1, INT32_MAX));
  const auto multiplier = static_cast<uint32_t>(((std::bit_ceil(size) - size) << 32) / size + 1);
  return {index(std::max<int64_t>(number, 1)),
          {Value::Source::kScalar, static_cast<int64_t>(add_words(&multiplier, 4)), c10::kUInt32}};
}

void Launch::will_reach(int64_t number) { wide_ |= number >= kLeastWideIndex || number <= -kLeastWideIndex; }

uint64_t Launch::access(const Operand& operand, bool writes) {
  const at::TensorBase& tensor = *operand.tensor;
  TORCH_CHECK(tensor.device() == location_, name_,
              ": Expected all tensors to be on the same device, but found ", location_, " and ",
              tensor.device());
  DeferredWork::settle();
  const int64_t extent = extent_of(operand);
  const uint64_t bytes = extent * c10::elementSize(operand.dtype);
  const uint64_t skipped = operand.offset * c10::elementSize(operand.dtype);
  const uint64_t address = extent == 0 ? 0 : device_address(tensor, skipped + bytes, writes) + skipped;
  will_reach(extent);
  dtypes_.set(static_cast<size_t>(operand.dtype));
  accesses_.push_back({address, address + bytes, writes});
  storages_.push_back(tensor.storage());
  return address;
}

Pointer Launch::pointer(const Operand& operand, bool writes) {
  if (operand.tensor == nullptr) {
    key_.push_back(kAbsentTag);
    return {};
  }
  const uint64_t address = access(operand, writes);
  const bool empty = accesses_.back().end == address;
  key_.push_back(kPointerTag | static_cast<uint64_t>(operand.dtype) << 3 | (operand.conj ? 4 : 0) |
                 (operand.neg ? 2 : 0) | (empty ? 1 : 0));
  return {add_words(&address, sizeof(address)), operand, empty};
}

Array Launch::array(const Operand& operand, bool writes) {
  const Pointer start = pointer(operand, writes);
  Values sizes = indices(operand.sizes);
  return {start, 0, std::move(sizes), indices(operand.strides)};
}

size_t Launch::add_words(const void* data, size_t bytes) {
  const size_t first = words_.size();
  words_.resize(first + (bytes + 3) / 4);
  std::memcpy(&words_[first], data, bytes);
  return first;
}

// Such as mm-tiled_matmul-float32.
std::string Launch::kernel_name() const {
  std::string text = method_ == nullptr ? name_ : c10::str(name_, '-', method_);
  for (const size_t dtype : c10::irange(dtypes_.size())) {
    if (dtypes_[dtype]) text += c10::str('-', c10::getDtypeNames(static_cast<ScalarType>(dtype)).first);
  }
  return text;
}

void Launch::dispatch(const Grid& grid, c10::ArrayRef<uint32_t> table, Keyed<void()> unkeyed) {
  if (grid.groups == 0) return;
  will_reach(grid.groups * grid.workgroup_size);
  std::optional<size_t> log_word;
  if (choices().sanitizes && Graph::capturing(location_.index()) == nullptr) {
    const uint64_t address = access_log_address(location_);
    log_word = add_words(&address, sizeof(address));
    key_.push_back(kLogTag | (choices().skipped_barrier + 1));
  }
  c10::SmallVector<uint32_t, 64> arguments(words_.begin(), words_.end());
  for (const int64_t number : indices_) {
    arguments.push_back(number);
    if (wide_) arguments.push_back(number >> 32);
  }
  // A table is indexed by variables, so it has to spill from the push constants.
  if (!table.empty()) arguments.resize(std::max<size_t>(arguments.size(), capabilities().max_push_bytes / 4));
  const auto formula = specialize(unkeyed);
  specialize(arguments.size() << 32 | words_.size() << 12 | grid.workgroup_size << 1 | (wide_ ? 1 : 0));

  const Signature signature{name_,
                            grid.workgroup_size,
                            words_.size(),
                            arguments.size(),
                            wide_,
                            log_word,
                            log_word ? choices().skipped_barrier : -1};
  const Kernel& kernel = find_kernel(location_, key_, signature, formula, [this] { return kernel_name(); });
  arguments.append(table.begin(), table.end());
  const double thread_cost =
      grid.thread_cost > 0 ? grid.thread_cost : kernel.cost * std::max(grid.repeats, 1.0);
  submit({kernel.pipeline,
          {arguments.data(), arguments.size()},
          {},
          static_cast<uint64_t>(grid.groups),
          thread_cost * grid.workgroup_size},
         log_word ? grid.workgroup_size : 0);
}

void Launch::submit(vulkan::Dispatch work, uint32_t sanitized_threads) {
  work.accesses = {accesses_.data(), accesses_.size()};
  work.author = current_author();
  if (Graph* const graph = Graph::capturing(location_.index())) return graph->add_launch(work, stream_words_);
  sanitized_threads > 0 ? launch_sanitized(location_, work, sanitized_threads) : device_->launch(work);
  Trial::note_launch(*device_, *work.pipeline);
  static const bool waits = vulkan::flag_setting("TORCH_VK_SYNC", false);
  if (waits) {
    device_->wait(device_->flush(), vulkan::Interruptible::kNo);  // more launches may belong to the operator
    raise_fault(*device_);
  }
}

Value global_index() { return group_index() * literal(code().signature.workgroup_size) + thread_index(); }

}  // namespace torch_vk
