// Non-maximum suppression of boxes that are sorted by their scores.
#include "backend/operators/registration.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"

namespace torch_vk::suppression_ops {
namespace {

constexpr auto kName = "nms";
constexpr int kInWord = 32;

// For each of some boxes, a bit for each later box that it would hide. Words count from the first's.
at::Tensor overlaps_of(const at::Tensor& boxes, int64_t first, int64_t count, const c10::Scalar& threshold) {
  at::Tensor bits = new_tensor({count, ceil_div(boxes.size(0) - first, kInWord)}, c10::kInt, boxes.device());
  Map map(kName, bits);
  const Array corners = map.reads(boxes.slice(0, first));
  const Value own = map.coordinate(0);
  const Value word = map.coordinate(1);
  const Value most = map.scalar(threshold, boxes.scalar_type());
  const Output y = map.output(bits);
  map.run(
      [&] {
        const auto box_at = [&](Value number) {
          return std::array{corners.load({number, 0}), corners.load({number, 1}), corners.load({number, 2}),
                            corners.load({number, 3})};
        };
        const auto area = [](const std::array<Value, 4>& it) { return (it[2] - it[0]) * (it[3] - it[1]); };
        const std::array a = box_at(own);
        Variable hidden(0);
        loop(maximum(word * kInWord, own + 1), minimum((word + 1) * kInWord, corners.size(0)),
             [&](Value other) {
               const std::array b = box_at(other);
               const auto side = [&](size_t dim) {
                 return maximum(minimum(a.at(dim + 2), b.at(dim + 2)) - maximum(a.at(dim), b.at(dim)), 0);
               };
               const Value shared = side(0) * side(1);
               hidden = hidden | select(shared / (area(a) + area(b) - shared) > most,
                                        1 << convert(other & (kInWord - 1), c10::kInt), 0);
             });
        y.store(hidden);
      },
      kInWord);
  return bits;
}

// One workgroup goes through the boxes, a word at a time. Each word of `hidden` has one thread that owns it.
void hide(const at::Tensor& overlaps, const at::Tensor& hidden) {
  Launch launch(kName, hidden.device());
  const int threads = launch.specialize(launch.plans_for_gpu() ? 256 : 1);
  const Array bits = launch.reads(overlaps);
  const Array state = launch.writes(hidden);
  const auto rounds = static_cast<double>(overlaps.size(0) * ceil_div(overlaps.size(1), threads));
  launch.dispatch({1, static_cast<uint32_t>(threads), rounds}, [&] {
    const LocalArray settled(LocalArray::kWorkgroup, c10::kInt, 1);
    loop(0, bits.size(0), kInWord, [&](Value first) {
      const Value word = split_bits(first, kInWord).first;
      // What the boxes of this word that `lost` does not hide add to another word.
      const auto with_their_bits = [&](Value column, c10::function_ref<Value(Value so_far)> lost) {
        Variable so_far(state.load(column));
        loop(first, minimum(first + kInWord, bits.size(0)), [&](Value box) {
          const Value is_kept = (lost(so_far) >> convert(box - first, c10::kInt) & 1) == 0;
          so_far = so_far | select(is_kept, bits.load({box, column}), 0);
        });
        state.store(column, so_far);
        return Value(so_far);
      };
      const Value ahead = (thread_index() - word) & literal(threads - 1);
      when(ahead == 0, [&] { settled.set(0, with_their_bits(word, [](Value own) { return own; })); });
      barrier();
      const Value lost = settled[0];
      loop(word + ahead, bits.size(1), literal(threads),
           [&](Value column) { with_their_bits(column, [&](Value /*own*/) { return lost; }); });
      barrier();
    });
  });
}

// Whether each box is kept.
at::Tensor unsuppressed(const at::Tensor& boxes, double threshold) {
  constexpr int64_t kMostWords = 1 << 25;
  check_dtype(kName, boxes.scalar_type(), kFloats);
  TORCH_CHECK(boxes.dim() == 2 && boxes.size(1) == 4, kName, ": expected boxes of shape (N, 4)");
  // The CPU compares with the threshold unrounded.
  if (const auto rounded = static_cast<float>(threshold); boxes.scalar_type() != c10::kDouble)
    threshold = rounded > threshold ? std::nextafter(rounded, -INFINITY) : rounded;
  const int64_t count = boxes.size(0);
  const at::Tensor hidden = boxes.new_zeros(ceil_div(count, kInWord), c10::kInt);
  for (int64_t first = 0; first < count;) {
    const int64_t band = std::min(count - first, ceil_div(kMostWords, count - first) * kInWord);
    hide(overlaps_of(boxes, first, band, threshold), hidden.slice(0, first / kInWord));
    first += band;
  }
  at::Tensor kept = new_tensor(count, c10::kBool, boxes.device());
  Map map(kName, kept);
  const Array words = map.reads(hidden);
  const Value box = map.coordinate(0);
  const Output y = map.output(kept);
  map.run([&] {
    const auto [word, bit] = split_bits(box, kInWord);
    y.store((words.load(word) >> convert(bit, c10::kInt) & 1) == 0);
  });
  return kept;
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(torch_vk, m) { m.def("unsuppressed(Tensor boxes, float threshold) -> Tensor"); }

TORCH_LIBRARY_IMPL(torch_vk, PrivateUse1, m) { m.impl("unsuppressed", unsuppressed); }

}  // namespace torch_vk::suppression_ops
