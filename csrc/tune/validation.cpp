#include "tune/validation.h"

#include <ATen/CPUGeneratorImpl.h>

#include <atomic>
#include <system_error>

namespace torch_vk::tune {
namespace {

constexpr std::array kPathNames{"the matrix units", "packed dot products", "tiled matrix products",
                                "matrix-vector products", "tiled attention"};

std::atomic<bool>& switched_off(const Launch& launch, FastPath path) {
  static std::array<std::array<std::atomic<bool>, kPathNames.size()>, vulkan::Device::kMost> flags;
  return flags.at(launch.device().index()).at(static_cast<size_t>(path));
}

bool passes(c10::function_ref<bool()> agrees) try {
  const Trial uncounted;
  return agrees();
} catch (const std::system_error&) {
  return false;  // the driver refused the kernel
}

}  // namespace

bool is_switched_off(const Launch& launch, FastPath path) { return switched_off(launch, path); }

// A failure is not saved, so that each process warns, and an update of the driver is noticed.
bool is_trusted(const Launch& launch, FastPath path, const TuningKey& form,
                c10::function_ref<bool()> agrees) {
  if (!choices().checks || recall(launch, form)) return true;
  if (passes(agrees)) {
    save(launch, form, 1);
    return true;
  }
  if (!switched_off(launch, path).exchange(true)) {
    TORCH_WARN("vk: the fast path for ", kPathNames.at(static_cast<size_t>(path)), " failed its check on ",
               launch.capabilities().name, " (", launch.capabilities().driver,
               "), so it is switched off. Slower kernels give the right results. Please report this.");
  }
  return false;
}

at::Tensor check_data(c10::IntArrayRef sizes, ScalarType dtype, c10::Device device, int64_t seed,
                      double unit) {
  const at::Generator generator = at::detail::createCPUGenerator(seed);
  const auto draw = [&] { return at::randint(-3, 4, sizes, generator, c10::kDouble) * unit; };
  const at::Tensor numbers = c10::isComplexType(dtype)    ? at::complex(draw(), draw())
                             : c10::isFloatingType(dtype) ? draw()
                                                          : draw().to(c10::kLong);
  return numbers.to(dtype).to(device);
}

at::Tensor with_alignment(const at::Tensor& data, bool aligned) {
  constexpr int64_t kPack = 16;
  const int64_t length = data.size(-1);
  const int64_t skipped = aligned ? 0 : ceil_div(4, static_cast<int64_t>(data.itemsize()));
  c10::DimVector sizes(data.sizes());
  sizes.back() = ceil_div(length, kPack) * kPack + skipped;
  // What lies between the rows must not reach a result.
  constexpr int kFiller = 7;
  return at::full(sizes, kFiller, data.options()).narrow(-1, skipped, length).copy_(data);
}

}  // namespace torch_vk::tune
