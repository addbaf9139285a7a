#include "ops/fft/fft_tables.h"

#include <numbers>

#include "backend/runtime/table_cache.h"

namespace torch_vk::fft {
namespace {

// exp(-2 pi i step / steps). Whole quarter turns are split off in integers, so they are exact.
c10::complex<double> unit_root(int64_t step, int64_t steps) {
  const int64_t quarters = (8 * step + steps) / (2 * steps);
  const long double angle = std::numbers::pi_v<long double> * (4 * step - quarters * steps) / (2 * steps);
  c10::complex<double> root(static_cast<double>(std::cos(angle)), static_cast<double>(-std::sin(angle)));
  for (int64_t turn = 0; turn < quarters; ++turn) root = {root.imag(), -root.real()};
  return root;
}

at::Tensor tabulate(int64_t length, const at::Tensor& like,
                    c10::function_ref<c10::complex<double>(int64_t)> entry) {
  const at::Tensor host = at::empty({length}, c10::kComplexDouble);
  auto* const entries = host.mutable_data_ptr<c10::complex<double>>();
  for (int64_t k = 0; k < length; ++k) entries[k] = entry(k);
  return host.to(like.options());
}

}  // namespace

at::Tensor cached(Table table, int64_t length, const at::Tensor& like, c10::function_ref<at::Tensor()> make) {
  const std::array key{static_cast<int64_t>(table), length, static_cast<int64_t>(like.scalar_type())};
  return cached_tables("fft", like.device(), key, [&] { return Tables{{make()}}; }).tensors[0];
}

at::Tensor roots(int64_t length, const at::Tensor& like) {
  return cached(Table::kRoots, length, like,
                [&] { return tabulate(length, like, [&](int64_t k) { return unit_root(k, length); }); });
}

at::Tensor chirp(int64_t length, const at::Tensor& like) {
  return cached(Table::kChirp, length, like, [&] {
    return tabulate(length, like, [&](int64_t k) { return unit_root(k * k % (2 * length), 2 * length); });
  });
}

}  // namespace torch_vk::fft
