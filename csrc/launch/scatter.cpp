#include "launch/scatter.h"

#include <ATen/ops/empty_like.h>

#include "backend/allocator.h"
#include "launch/map.h"
#include "launch/scan.h"
#include "launch/sort.h"

namespace torch_vk {
namespace {

// Up to here one thread walks a whole line, which rounds at the same steps as the CPU.
constexpr int64_t kLongestWalk = 1024;

Value take_later(Value /*earlier*/, Value later) { return later; }

Operand as_moved(const at::Tensor& tensor, Fold::Binary combine) {
  return combine == take_later ? bits(tensor) : tensor;
}

void update(const Array& target, Value place, Value value, Fold::Binary combine) {
  target.store(place, combine == take_later ? value : combine(target.load(place), value));
}

// Only elements in one line along `dim` can meet, so each line gets one thread.
void walk_lines(const Scatter& job, Fold::Binary combine) {
  c10::DimVector lines(job.source.sizes());
  const int64_t length = std::exchange(lines[job.dim], 1);
  Map map(job.name, job.target.device(), lines);
  const Array source = map.reads(as_moved(job.source, combine), job.dim);
  const Array index = map.reads(job.index, job.dim);
  const Array target = map.writes(as_moved(job.target, combine), job.dim);
  map.option(combine);
  map.option(job.negatives);
  map.run(
      [&] {
        loop(0, source.size(0), [&](Value i) {
          const CheckedIndex place = check_index(index.load(i), target.size(0), job.negatives);
          when(place.valid, [&] { update(target, place.index, source.load(i), combine); });
        });
      },
      length);
}

// Indices as places from 0 up, with -1 for those out of range.
at::Tensor checked_places(const Scatter& job) {
  const int64_t size = job.target.size(job.dim);
  at::Tensor places =
      new_tensor(job.index.sizes(), size > INT32_MAX ? c10::kLong : c10::kInt, job.target.device());
  Map map(job.name, places);
  const Value index = map.input(job.index);
  const Value bound = map.index(size);
  const Output out = map.output(places);
  map.option(job.negatives);
  map.run([&] {
    const CheckedIndex place = check_index(index, bound, job.negatives);
    out.store(select(place.valid, place.index, -1));
  });
  return places;
}

// Sorting brings repeats together; a scan that restarts at each new place then merges them.
void sort_and_scan(const Scatter& job, Fold::Binary combine) {
  const at::Tensor places = checked_places(job);
  const at::Tensor sorted = at::empty_like(places);
  const at::Tensor origins = at::empty_like(places, c10::kLong);
  sort_rows(job.name, places, job.dim, false, sorted, origins);

  Scan scan(job.name, job.source, job.dim);
  const Array source = scan.reads(as_moved(job.source, combine), job.dim);
  const Value place = scan.input(sorted);
  const Value origin = scan.input(origins);
  const Value position = scan.coordinate(job.dim);
  const Array all_places = scan.reads(sorted, job.dim);
  const Array target = scan.writes(as_moved(job.target, combine), job.dim);
  scan.run(
      Fold::by_run(sorted.scalar_type(), source.pointer().dtype(), combine),
      [&] { return Values{place, source.load(origin)}; },
      [&](const Values& state) {
        const Value last = all_places.size(0) - 1;
        const Value ends_run = position == last || all_places.load(minimum(position + 1, last)) != place;
        when(ends_run && place >= 0, [&] { update(target, place, state[1], combine); });
      });
}

}  // namespace

void Scatter::run(Fold::Binary combine) const {
  if (source.numel() == 0) return;
  if (source.size(dim) <= kLongestWalk) {
    walk_lines(*this, combine);
  } else {
    sort_and_scan(*this, combine);
  }
}

void Scatter::assign() const { run(take_later); }

}  // namespace torch_vk
