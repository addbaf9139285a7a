#include "engines/ordering/scatter.h"

#include <ATen/Context.h>

#include "backend/operators/overlap.h"
#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "engines/ordering/sort.h"
#include "engines/rowwise/runs.h"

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

// Where the order of the updates cannot matter, each gets a thread.
void update_at_once(const Scatter& job, Fold::Binary combine, bool atomically) {
  Map map(job.name, job.target.device(), job.source.sizes());
  const Value value = map.input(as_moved(*apart_from(job.target, job.source), combine));
  const Value index = map.input(*apart_from(job.target, job.index));
  const Array target = map.writes(as_moved(job.target, combine), job.dim);
  map.specialize(combine);
  map.specialize(atomically);
  map.specialize(job.negatives);
  map.run([&] {
    const CheckedIndex place = check_index(index, target.size(0), job.negatives);
    when(place.valid, [&] {
      if (atomically) return target.pointer().atomic_add(target.offset(place.index), value);
      update(target, place.index, value, combine);
    });
  });
}

// Only elements in one line along `dim` can meet, so each line gets one thread.
void walk_lines(const Scatter& job, Fold::Binary combine) {
  c10::DimVector lines(job.source.sizes());
  const int64_t length = std::exchange(lines[job.dim], 1);
  Map map(job.name, job.target.device(), lines);
  const Array source = map.reads(as_moved(*apart_from(job.target, job.source), combine), job.dim);
  const Array index = map.reads(*apart_from(job.target, job.index), job.dim);
  const Array target = map.writes(as_moved(job.target, combine), job.dim);
  map.specialize(combine);
  map.specialize(job.negatives);
  map.run(
      [&] {
        loop(0, source.size(0), [&](Value i) {
          const CheckedIndex place = check_index(index.load(i), target.size(0), job.negatives);
          when(place.valid, [&] { update(target, place.index, source.load(i), combine); });
        });
      },
      length);
}

// Sorting brings repeats together; a scan that restarts at each new place then merges them.
void sort_and_scan(const Scatter& job, Fold::Binary combine) {
  at::Tensor index = job.index;
  for (int64_t dim = 0; dim < index.dim(); ++dim) {
    if (dim != job.dim && index.stride(dim) == 0) index = index.narrow(dim, 0, 1);
  }
  const SortedRows sorted = sorted_rows(
      job.name, checked_places(job.name, index, job.target.size(job.dim), job.negatives), job.dim);

  Runs runs(job.name, job.source.sizes(), job.dim, sorted.keys);
  const Array source = runs.reads(as_moved(*apart_from(job.target, job.source), combine), job.dim);
  runs.specialize(combine);
  const Value origin = runs.input(sorted.origins);
  const Array target = runs.writes(as_moved(job.target, combine), job.dim);
  runs.run_each(
      Fold::by_run(sorted.keys.scalar_type(), source.pointer().dtype(), combine),
      [&] { return Values{source.load(origin)}; },
      [&](const Values& state) { update(target, runs.place(), state[1], combine); });
}

}  // namespace

at::Tensor checked_places(const char* name, const at::Tensor& index, int64_t size, Negatives negatives) {
  at::Tensor places = new_tensor(index.sizes(), size > INT32_MAX ? c10::kLong : c10::kInt, index.device());
  Map map(name, places);
  const Value given = map.input(index);
  const Value bound = map.index(size);
  const Output out = map.output(places);
  map.specialize(negatives);
  map.run([&] {
    const CheckedIndex place = check_index(given, bound, negatives);
    out.store(select(place.valid, place.index, -1));
  });
  return places;
}

void Scatter::run(Fold::Binary combine) const {
  if (source.numel() == 0) return;
  const bool repeats_agree = combine == take_later && source.stride(dim) == 0;
  if (distinct || repeats_agree) {
    update_at_once(*this, combine, /*atomically=*/false);
  } else if (source.size(dim) <= kLongestWalk) {
    walk_lines(*this, combine);
  } else {
    sort_and_scan(*this, combine);
  }
}

void Scatter::add() const {
  if (target.scalar_type() == c10::kInt || target.scalar_type() == c10::kLong) {
    update_at_once(*this, plus, /*atomically=*/true);
  } else {
    run(plus);
  }
}

void Scatter::add_in_any_order() const {
  const Launch planner(name, target.device());
  if (planner.plans_for_gpu() && planner.capabilities().features.float_atomics &&
      target.scalar_type() == c10::kFloat && !distinct && source.size(dim) > kLongestWalk &&
      !at::globalContext().deterministicAlgorithms()) {
    update_at_once(*this, plus, /*atomically=*/true);
  } else {
    add();
  }
}

void Scatter::assign() const { run(take_later); }

}  // namespace torch_vk
