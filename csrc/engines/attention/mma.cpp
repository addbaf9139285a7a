#include "engines/attention/mma.h"

#include <bit>

#include "engines/matmul/units.h"

namespace torch_vk::attention {
namespace {

constexpr int kLargestUnit = 16;
constexpr int64_t kFewestColumns = 16;  // of a tile of sums, off the units
constexpr int64_t kMostColumns = 64;
constexpr int kStagedAcross = 8;

}  // namespace

bool fits_units(const Launch& launch, ScalarType dtype, int64_t features, bool wide) {
  constexpr int64_t kMostFeatures = 1024;  // since their loop is written out
  const std::optional<ScalarType> multiplied = matmul::dtype_on_units(launch, dtype);
  if (!multiplied || features > kMostFeatures) return false;
  const vulkan::Capabilities& device = launch.capabilities();
  const matmul::UnitShape unit(device, *multiplied, wide);
  if (unit.rows == 0) return false;
  // Each thread weighs whole packs of one row.
  const int across = unit.threads / unit.rows;
  return std::max({unit.rows, unit.columns, unit.depth}) <= kLargestUnit && across >= 1 &&
         across <= std::min(tune::AttentionConfig().keys / unit.width, device.native.shuffle_width) &&
         std::cmp_less_equal(across * tune::kSweepBlock, device.max_workgroup_size) &&
         device.max_shared_bytes >= kRoomySharedBytes;
}

Spans::Spans(const Launch& launch, const Form& form, ScalarType dtype, int64_t rows, int64_t width)
    : kind(form.kind), dtype(dtype), type(compute_type(dtype)), rolled(launch.emulates(type)) {
  int64_t columns =
      std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(width)), kFewestColumns, kMostColumns);
  if (kind == Form::kOnUnits) {
    this->dtype = matmul::dtype_on_units(launch, dtype).value_or(dtype);
    keeps = form.config.keeps;
    wide = form.config.wide;
    const matmul::UnitShape unit(launch.capabilities(), this->dtype, wide);
    down = form.config.rows;
    across = unit.threads / unit.rows;
    other = form.config.keys / across;
    const int64_t some = std::max<int64_t>(width, 1);
    columns = ceil_div(some, ceil_div(some, form.config.columns) * kLargestUnit) * kLargestUnit;
  } else if (kind == Form::kStaged) {
    across = kStagedAcross;
    other = type == c10::kFloat ? 4 : 2;
    if (rows <= kFewestRows && type == c10::kFloat) {
      down = kFewestRows;
      across *= 2;
      other /= 2;
    } else if (rows > down) {
      own = other;
      down = form.config.rows / 4;
      if (launch.capabilities().few_registers) {
        across *= 2;
        other /= 2;
      }
    }
    if (width > columns && type == c10::kFloat) columns = form.config.columns;
  }
  column = width == 0 ? 0 : static_cast<int>(columns / across);
}

double Spans::step_cost(const Launch& launch, int64_t features) const {
  constexpr double kTermsInWeight = 32;
  constexpr double kUnsharedLoads = 4;
  const double term =
      matmul::term_cost(launch, dtype, kind == Form::kOnUnits) * (kind == Form::kSolo ? kUnsharedLoads : 1);
  const double pair = static_cast<double>(features + tile_columns()) * term +
                      kTermsInWeight * matmul::term_cost(launch, dtype, false);
  return pair * tile_rows() / threads();
}

bool Spans::in_runs(int64_t others, int64_t total) const {
  return matmul::sums_in_runs(dtype, total) && others > matmul::kRunLength;
}

matmul::TileLoader Vectors::fetch(const matmul::TileLoader::Crew& crew, int vectors, Value first_feature,
                                  int features) const {
  const int width = pack_width(of.view.pointer().dtype());
  matmul::TileLoader loader(of.view, of.layout.value(), {batch, first, count, vectors, features},
                            {width, true, true}, crew, matmul::TileLoader::kZeros);
  loader.fetch(first_feature, of.width);
  return loader;
}

}  // namespace torch_vk::attention
