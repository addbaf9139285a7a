#include "engines/attention/mma.h"

#include <bit>

#include "engines/matmul/product.h"
#include "engines/matmul/units.h"

namespace torch_vk::attention {
namespace {

constexpr int kLargestUnit = 16;
constexpr int kOthersOnUnits = 32;

int pack_width(ScalarType dtype) { return static_cast<int>(16 / c10::elementSize(dtype)); }

}  // namespace

bool fits_units(const Launch& launch, ScalarType dtype, int64_t features) {
  constexpr int64_t kMostFeatures = 256;
  constexpr uint32_t kSharedBytes = 1 << 15;
  if (!has_matrix_units(launch, dtype) || features > kMostFeatures) return false;
  const vulkan::Capabilities& device = launch.capabilities();
  const matmul::UnitShape unit(device, dtype);
  // Each thread weighs whole packs of one row.
  const int across = unit.threads / unit.rows;
  return std::max({unit.rows, unit.columns, unit.depth}) <= kLargestUnit && across >= 1 &&
         across <= std::min(kOthersOnUnits / unit.width, device.native.shuffle_width) &&
         std::cmp_less_equal(across * tune::kSweepBlock, device.max_workgroup_size) &&
         device.max_shared_bytes >= kSharedBytes;
}

Spans::Spans(Launch& launch, const Form& form, ScalarType dtype, int64_t rows, int64_t width)
    : kind(form.kind), dtype(dtype), type(compute_type(dtype)), rolled(launch.emulates(type)) {
  int64_t columns = std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(width)), 16, 64);
  if (kind == Form::kOnUnits) {
    const matmul::UnitShape unit(launch.capabilities(), dtype);
    keeps = form.config.keeps;
    down = form.config.rows;
    across = unit.threads / unit.rows;
    other = kOthersOnUnits / across;
    const int64_t some = std::max<int64_t>(width, 1);
    columns = ceil_div(some, ceil_div(some, form.config.columns) * kLargestUnit) * kLargestUnit;
  } else if (kind == Form::kStaged) {
    across = 8;
    other = type == c10::kFloat ? 4 : 2;
    if (rows > down) {
      own = other;
      down = form.config.rows / 4;
    }
    if (width > columns && type == c10::kFloat) columns = form.config.columns;
  }
  column = static_cast<int>(columns / across);
  launch.specialize_all({kind, static_cast<int>(dtype), keeps, down, own, column});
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

void Vector::load(Value feature, const Pack& into) const {
  const int width = pack_width(pointer.dtype());
  into.assign("uvec4(0u)");
  if (packing.possible) {
    return when(exists && feature <= last_feature,
                [&] { into.assign(pointer.load_raw(start + feature, width, packing.aligned)); });
  }
  unroll(width, [&](Value lane) {
    const Value at = feature + lane;
    when(exists && at <= last_feature,
         [&] { into.insert_raw(lane, pointer.load_raw(start + at * stride, 1)); });
  });
}

TileLoader::TileLoader(const Crew& crew, ScalarType dtype, Vectors vectors, int count, Value first_feature,
                       int features)
    : crew_(crew),
      width_(pack_width(dtype)),
      packs_in_vector_(features / width_),
      packs_(count * packs_in_vector_),
      held_(vectors(0).pointer, static_cast<int>(ceil_div(packs_, crew.size))) {
  unload([&](Value vector, Value feature, const Pack& pack) {
    vectors(vector).load(first_feature + feature, pack);
  });
}

void TileLoader::unload(c10::function_ref<void(Value, Value, const Pack&)> put) const {
  const auto divmod = [&](Value slot) {
    const Value vector = convert(convert(slot, c10::kUInt32) / literal(packs_in_vector_), c10::kInt);
    return std::pair(vector, slot - vector * literal(packs_in_vector_));
  };
  // Then a thread keeps its features from turn to turn.
  const bool steady = crew_.size % packs_in_vector_ == 0;
  unroll(static_cast<int>(ceil_div(packs_, crew_.size)), [&](Value turn) {
    const Value slot = crew_.member + turn * literal(crew_.size);
    const std::pair<Value, Value> place = divmod(steady ? crew_.member : slot);
    const auto visit = [&] {
      put(steady ? place.first + turn * literal(crew_.size / packs_in_vector_) : place.first,
          place.second * literal(width_), held_[turn]);
    };
    packs_ % crew_.size == 0 ? visit() : when(slot < literal(packs_), visit);
  });
}

}  // namespace torch_vk::attention
