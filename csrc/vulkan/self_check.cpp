#include "vulkan/self_check.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "vulkan/base/disk_cache.h"
#include "vulkan/base/settings.h"
#include "vulkan/shader/compiler.h"
#include "vulkan/shader/shader_library.h"

namespace torch_vk::vulkan {
namespace {

// These two mirror kernels/self_check.glsl.
enum Failure : uint8_t {
  kFloat64,
  kDivide64,
  kFma64,
  kInt64,
  kFloat16,
  kDivide32,
  kFma32,
  kWideProduct,
  kShuffle,
  kAsWritten,
};

struct Case {
  double a, b, sum, product, quotient, root, residual;
  uint64_t m, n, integer_product, signed_product;
  float x, y, quotient32, root32, residual32, narrowed, sum_error, square;
  uint32_t half;
  float half_value, past_half;
  uint32_t ordinary;
};

constexpr size_t kCases = 1024;

Case make_case(double a, double b, std::mt19937_64& random) {
  Case it{a, b, a + b, a * b, a / b, std::sqrt(std::abs(a)), std::fma(a, b, -(a * b)), random(), random()};
  it.integer_product = it.m * it.n;
  it.signed_product = int64_t{static_cast<int32_t>(it.m)} * static_cast<int32_t>(it.n);
  it.ordinary = std::abs(std::ilogb(a)) < 100 && std::abs(std::ilogb(b)) < 100;
  it.narrowed = it.ordinary ? static_cast<float>(a) : 0;
  it.x = std::ldexp(static_cast<float>(random() % (1 << 24) + 1), static_cast<int>(random() % 40) - 40);
  it.y = std::ldexp(static_cast<float>(random() % (1 << 24) + 1), static_cast<int>(random() % 40) - 40);
  if (random() % 8 == 0) {
    // Drivers that multiply by a reciprocal fail where that is subnormal.
    it.x = std::ldexp(it.x, 60 - std::ilogb(it.x));
    it.y = std::ldexp(it.y, 127 - std::ilogb(it.y));
  }
  it.quotient32 = it.x / it.y;
  it.root32 = std::sqrt(it.x);
  it.residual32 = std::fma(it.x, it.y, -(it.x * it.y));
  it.square = it.root32 * it.root32;
  const float sum = it.x + it.root32;
  it.sum_error = std::min(it.x, it.root32) - (sum - std::max(it.x, it.root32));

  // Any finite half, subnormal or not, and the point halfway to the next.
  it.half = random() % 0x7C00;
  const int field = static_cast<int>(it.half >> 10);
  const auto significand = static_cast<float>((it.half & 0x3FF) + (field > 0 ? 0x400 : 0));
  it.half_value = std::ldexp(significand, std::max(field, 1) - 25);
  it.past_half = std::ldexp(significand + 0.5F, std::max(field, 1) - 25);
  return it;
}

std::vector<Case> make_cases() {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the verdict must repeat
  const auto number = [&](int exponent) {
    const double significand = 1 + std::ldexp(static_cast<double>(random() >> 12), -52);
    return std::ldexp(random() % 2 == 0 ? significand : -significand,
                      exponent + static_cast<int>(random() % 16));
  };
  // Subnormal sums, products and quotients, and overflow, between ordinary numbers.
  constexpr std::array<std::pair<int, int>, 8> kExponents{
      {{0, 0}, {-1040, -1040}, {-40, 10}, {-1000, -50}, {30, -8}, {-1000, 35}, {-8, -8}, {1000, 15}}};
  std::vector<Case> cases;
  while (cases.size() < kCases) {
    const auto [first, second] = kExponents[cases.size() % kExponents.size()];
    const double a = number(first);
    cases.push_back(make_case(a, number(second), random));
  }
  return cases;
}

uint32_t run_cases(const Context& context, Queue& queue, const std::string& source) {
  const std::vector<Case> cases = make_cases();
  const Buffer buffer(context, 16 + kCases * sizeof(Case), Placement::kDownload);
  std::memset(buffer.mapped(), 0, 16);
  std::memcpy(buffer.mapped() + 16, cases.data(), kCases * sizeof(Case));
  const Pipeline pipeline{context.create_pipeline(compile_glsl("self_check", source))};
  const auto arguments = std::bit_cast<std::array<uint32_t, 2>>(buffer.address());
  queue.launch({&pipeline, arguments, {}, kCases / 64, 1});
  queue.wait(queue.flush(), Interruptible::kNo);
  return *reinterpret_cast<const uint32_t*>(buffer.mapped());
}

}  // namespace

Arithmetic check_arithmetic(const Context& context, Queue& queue) {
  Capabilities trusting = context.capabilities;
  const Features& offered = trusting.features;
  const WideProduct fastest = trusting.cheap_wide_products ? WideProduct::kBuiltIn
                              : offered.int64              ? WideProduct::kInInt64
                                                           : WideProduct::kInHalves;
  trusting.native = {.float64 = offered.float64,
                     .int64 = offered.int64,
                     .float16 = offered.float16,
                     .needs_precise = trusting.cheap_precise,
                     .wide_product = fastest};
  // A driver may choose any of its subgroup sizes for each kernel.
  const int shuffle_width = offered.subgroups ? std::min<int>(trusting.subgroup_sizes.front(), 64) : 1;
  const std::string source =
      assemble_shader(trusting, "#define SHUFFLE_WIDTH " + std::to_string(shuffle_width) +
                                    "\n#include \"kernels/self_check.glsl\"\n");
  const std::string key = trusting.name + trusting.driver + std::to_string(trusting.driver_version) + source;
  auto verdict = DiskCache::standard().load(key);
  if (!verdict) {
    verdict = {run_cases(context, queue, source)};
    DiskCache::standard().store(key, *verdict);
  }

  const auto passed = [&](Failure check) { return (verdict->front() >> check & 1U) == 0; };
  const bool trust = !flag_setting("TORCH_VK_SELF_CHECK", true);
  const bool float64 = offered.float64 && (trust || passed(kFloat64));
  const bool int64 = offered.int64 && (trust || passed(kInt64));
  const bool multiplies = passed(kWideProduct) && (int64 || fastest != WideProduct::kInInt64);
  return {.float64 = float64,
          .int64 = int64,
          .float16 = offered.float16 && passed(kFloat16),
          .exact_divide_32 = passed(kDivide32),
          .exact_divide_64 = float64 && trusting.divides_doubles && passed(kDivide64),
          .fused_fma_32 = passed(kFma32),
          .fused_fma_64 = float64 && passed(kFma64),
          .needs_precise = trusting.cheap_precise || float64 || !passed(kAsWritten),
          .wide_product = multiplies ? fastest : WideProduct::kInHalves,
          .shuffle_width = passed(kShuffle) ? shuffle_width : 1};
}

}  // namespace torch_vk::vulkan
