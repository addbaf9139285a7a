#include "launch/map.h"

namespace torch_vk {
namespace {

constexpr uint32_t kWorkgroupSize = 128;
constexpr double kMostUnrolledCost = 600;

std::string lane_call(const char* function, const std::string& pack, Value lane, const Pointer& pointer,
                      const std::string& raw = "") {
  std::vector<std::string> arguments{pack, lane.glsl(), std::to_string(c10::elementSize(pointer.dtype()))};
  if (!raw.empty()) arguments.push_back(raw);
  return code().call(function, arguments);
}

}  // namespace

void Map::run(Traced<void()> formula, int64_t repeats) {
  const Dims dims = coalesce(DimSet().set(), /*by_output=*/true);
  if (dims.count == 0) return;
  option(formula.identity());
  const bool small = is_small();
  if (const int lanes = small || repeats > 1 ? 1 : lanes_for(dims); lanes > 1) {
    run_in_lanes(dims, lanes, formula);
    return;
  }
  const Walk walk(*this, dims, small ? 4 : 1);
  const Value count = index(dims.count);
  dispatch({ceil_div(dims.count, kWorkgroupSize), kWorkgroupSize, static_cast<double>(repeats)}, [&] {
    const Value item = global_index();
    when(item < count, [&] {
      const Binding binding = bind({{&walk, walk.coordinates(item)}});
      formula();
    });
  });
}

// How many neighbours along the innermost dim one thread can move in accesses of up to 16 bytes.
int Map::lanes_for(const Dims& dims) const {
  size_t widest = 0;
  for (const Track& track : tracks_) {
    if (track.pointer.defined()) widest = std::max(widest, c10::elementSize(track.pointer.dtype()));
  }
  if (widest == 0) return 1;
  const auto lanes = static_cast<int>(16 / widest);
  const auto in_packs = [&](const Track& track) {
    const int64_t stride = track.strides[dims.origins[0]];
    if (!track.pointer.defined() || (stride == 0 && !track.is_output)) return true;
    return stride == 1 && track.address % (lanes * c10::elementSize(track.pointer.dtype())) == 0 &&
           std::all_of(dims.origins.begin() + 1, dims.origins.end(),
                       [&](int64_t dim) { return track.strides[dim] % lanes == 0; });
  };
  const bool whole_packs = dims.sizes.size() == 1 || dims.sizes[0] % lanes == 0;
  return whole_packs && std::ranges::all_of(tracks_, in_packs) ? lanes : 1;
}

void Map::run_in_lanes(Dims dims, int lanes, Traced<void()> formula) {
  const int64_t packs = ceil_div(dims.count, option(lanes));
  dims.sizes[0] = ceil_div(dims.sizes[0], lanes);
  c10::SmallVector<bool, 8> packed;
  for (const Track& track : tracks_) {
    packed.push_back(option(track.pointer.defined() && track.strides[dims.origins[0]] == 1));
  }
  const Walk walk(*this, dims, 1);
  const Value count = index(dims.count);
  will_reach((packs + kWorkgroupSize) * lanes);

  dispatch({ceil_div(packs, kWorkgroupSize), kWorkgroupSize, static_cast<double>(lanes)}, [&] {
    const Value item = global_index();
    const Value left = count - item * literal(lanes);
    when(left > 0, [&] {
      Values at = walk.coordinates(item);
      at[0] = at[0] * literal(lanes);
      Values starts;
      std::vector<std::string> raw(tracks_.size());
      for (size_t k = 0; k < tracks_.size(); ++k) {
        starts.push_back(walk.offset(k, at));
        if (!packed[k]) continue;
        // The last pack may reach past the tensor, but never past its padded allocation.
        raw[k] = tracks_[k].is_output ? code().define_raw("uvec4(0u)")
                                      : tracks_[k].pointer.load_raw(starts[k], lanes);
      }

      const Value lane = code().fresh(c10::kInt);
      const auto resolver = [&](int64_t slot) {
        const Track& track = tracks_[slot / 2];
        if (!packed[slot / 2])
          return resolve(slot, [&](size_t k) { return starts[k] + lane * walk.stride(k, 0); });
        return rounded(track, track.pointer.decode(lane_call("lane_of", raw[slot / 2], lane, track.pointer)));
      };
      const auto storer = [&](int64_t k, Value value) {
        const Pointer& pointer = tracks_[k].pointer;
        code().line(raw[k] + " = " + lane_call("with_lane", raw[k], lane, pointer, pointer.encode(value)) +
                    ";");
      };
      const double cost_before = code().cost();
      const std::string header =
          c10::str("for (int ", lane.glsl(), " = 0; ", lane.glsl(), " < ", lanes, "; ++", lane.glsl(), ")");
      const auto opening = code().block(header, [&] {
        when(lane < left, [&] {
          const Binding binding(resolver, storer);
          formula();
        });
      });
      opening->insert(
          0, (code().cost() - cost_before) * lanes > kMostUnrolledCost ? "[[dont_unroll]] " : "[[unroll]] ");

      for (size_t k = 0; k < tracks_.size(); ++k) {
        if (!tracks_[k].is_output) continue;
        const Pointer& pointer = tracks_[k].pointer;
        const auto store_singly = [&](Value i) {
          pointer.store_raw(starts[k] + i, 1, lane_call("lane_of", raw[k], i, pointer));
        };
        when(
            left >= literal(lanes), [&] { pointer.store_raw(starts[k], lanes, raw[k]); },
            [&] { loop(0, convert(left, c10::kInt), store_singly); });
      }
    });
  });
}

}  // namespace torch_vk
