// Cooley and Tukey's decimation in time, in place. A real signal of even length becomes a complex one of half
// that length, with its even points as the real parts.
#include "ops/fft/fft_in_scratch.h"

#include "backend/runtime/allocator.h"
#include "engines/rowwise/team_scratch.h"
#include "ops/fft/fft_tables.h"

namespace torch_vk::fft {
namespace {

// In the order of their passes.
constexpr std::array kRadices{4, 2, 3, 5, 7};

// The length of the joined transforms after each radix's passes.
using Stages = std::array<int64_t, kRadices.size()>;

Stages stages_of(int64_t points) {
  Stages stages{};
  int64_t done = 1;
  for (size_t i = 0; i < kRadices.size(); ++i) {
    while (points % (done * kRadices.at(i)) == 0) done *= kRadices.at(i);
    stages.at(i) = done;
  }
  return stages;
}

// The slot where each point starts: its number, with the digits reversed.
at::Tensor first_slots(const Stages& stages, const at::Tensor& like) {
  const int64_t points = stages.back();
  return cached(Table::kFirstSlots, points, like, [&] {
    at::Tensor slots = at::zeros({1}, c10::kInt);
    for (size_t i = 0; i < kRadices.size(); ++i) {
      while (slots.numel() < stages.at(i))
        slots = (slots.unsqueeze(1) + at::arange(kRadices.at(i), c10::kInt) * slots.numel()).flatten();
    }
    return slots.to(like.device());
  });
}

Value times_minus_i(Value z) { return make_complex(imag(z), -real(z)); }

class Butterflies {
 public:
  // `turns` is a multiple of the points.
  Butterflies(Launch& launch, const Stages& stages, const at::Tensor& turns)
      : roots_(launch.reads(turns)), points_(launch.scalar(stages.back(), c10::kInt)) {
    for (size_t i = 0; i < kRadices.size(); ++i) {
      const bool used = launch.specialize(stages.at(i) > (i == 0 ? 1 : stages.at(i - 1)));
      stages_.push_back(used ? launch.scalar(stages.at(i), c10::kInt) : Value());
    }
  }

  Value points() const { return points_; }
  Value root(Value turn) const { return roots_.load(turn); }

  void run(const TeamScratch& team, const TeamScratch::ScratchArray& scratch) const {
    Variable done(1);
    for (size_t i = 0; i < kRadices.size(); ++i) {
      if (!stages_[i].defined()) continue;
      loop_while([&] { return done < stages_[i]; },
                 [&] {
                   join(team, scratch, kRadices.at(i), done);
                   done = done * literal(kRadices.at(i));
                 });
    }
  }

 private:
  // Joins each `radix` neighbouring transforms of length `done`.
  void join(const TeamScratch& team, const TeamScratch::ScratchArray& scratch, int radix, Value done) const {
    const Value turn = roots_.size(0) / (done * literal(radix));
    team.each(0, points_ / literal(radix), [&](Value butterfly) {
      const Value k = radix % 2 == 0 ? butterfly & (done - 1) : butterfly % done;
      const Value first = (butterfly - k) * literal(radix) + k;
      Values x{scratch[first]};
      for (int t = 1; t < radix; ++t)
        x.push_back(scratch[first + literal(t) * done] * root(literal(t) * k * turn));
      const Values harmonics = transformed(x);
      for (int h = 0; h < radix; ++h) scratch.set(first + literal(h) * done, harmonics[h]);
    });
  }

  Values transformed(const Values& x) const {
    if (x.size() == 2) return {x[0] + x[1], x[0] - x[1]};
    if (x.size() == 4) return four_harmonics(x);
    // Mirrored terms share a cosine and a sine, and so do mirrored harmonics.
    const size_t radix = x.size();
    Values sums(1), gaps(1), turns(1);
    Values harmonics(radix, x[0]);
    for (size_t t = 1; 2 * t < radix; ++t) {
      sums.push_back(x[t] + x[radix - t]);
      gaps.push_back(x[t] - x[radix - t]);
      harmonics[0] = harmonics[0] + sums[t];
    }
    for (size_t t = 1; t < radix; ++t) turns.push_back(root(roots_.size(0) / literal(radix) * literal(t)));
    for (size_t h = 1; 2 * h < radix; ++h) {
      Value shared = x[0];
      Value opposed;
      for (size_t t = 1; 2 * t < radix; ++t) {
        const Value turn = turns[t * h % radix];
        shared = shared + sums[t] * real(turn);
        opposed = t == 1 ? gaps[t] * imag(turn) : opposed + gaps[t] * imag(turn);
      }
      harmonics[h] = shared - times_minus_i(opposed);
      harmonics[radix - h] = shared + times_minus_i(opposed);
    }
    return harmonics;
  }

  Array roots_;
  Value points_;
  Values stages_;  // absent for a radix that has no pass
};

}  // namespace

Values four_harmonics(const Values& x) {
  const Values even{x[0] + x[2], x[0] - x[2]};
  const Values odd{x[1] + x[3], times_minus_i(x[1] - x[3])};
  return {even[0] + odd[0], even[1] + odd[1], even[0] - odd[0], even[1] - odd[1]};
}

Value mirrored(Value k, Value length, c10::function_ref<Value(Value)> lower) {
  const Value mirror = length - k;
  const Value z = lower(minimum(k, mirror));
  return make_complex(real(z), select(k == 0 || k == mirror, 0, select(k < mirror, imag(z), -imag(z))));
}

at::Tensor transform_in_scratch(const at::Tensor& x, const Transform& transform) {
  RowsInScratch rows("fft", x, transform.dim);
  const bool is_real = transform.kind == Kind::kFromReal || transform.kind == Kind::kToReal;
  const bool halved = rows.specialize(is_real && transform.length % 2 == 0);
  const int64_t points = halved ? transform.length / 2 : transform.length;
  const ScalarType part = c10::toRealValueType(x.scalar_type());
  const ScalarType complex = rows.specialize(c10::toComplexType(part));
  const auto bytes = static_cast<int64_t>(c10::elementSize(complex));
  if (!rows.plans_for_gpu() || x.numel() == 0 || points > TeamScratch::most_slots(rows, bytes)) return {};
  const Stages stages = stages_of(points);
  if (stages.back() != points) return {};

  // The backward transform is the conjugate of the forward one of the conjugate.
  const Kind kind = rows.specialize(is_real ? transform.kind : Kind::kForward);
  const Value forward = rows.scalar(transform.kind == Kind::kForward, c10::kBool);
  c10::DimVector sizes(x.sizes());
  sizes[transform.dim] = transform.kept;
  at::Tensor out = new_tensor(sizes, kind == Kind::kToReal ? part : complex, x.device());
  const at::Tensor like = new_tensor(0, complex, x.device());
  const Array given = rows.reads(x, transform.dim);
  const Array result = rows.writes(out, transform.dim);
  const Array slots = rows.reads(first_slots(stages, like));
  const Butterflies butterflies(rows, stages, roots(transform.length, like));
  const Value length = rows.index(transform.length);
  const Value scale = rows.scalar(transform.scale, part);

  const auto point = [&](Value j) {
    if (kind == Kind::kForward) return select(forward, given.load(j), conj(given.load(j)));
    if (kind == Kind::kFromReal)
      return halved ? make_complex(given.load(2 * j), given.load(2 * j + 1))
                    : convert(given.load(j), complex);
    const auto frequency = [&](Value k) {
      return mirrored(k, length, [&](Value i) { return given.load(i); });
    };
    const Value own = conj(frequency(j));
    if (!halved) return own;
    const Value other = frequency(butterflies.points() - j);
    return own + other + times_minus_i(butterflies.root(j) * (own - other));
  };
  const auto outcome = [&](const TeamScratch::ScratchArray& scratch, Value k) {
    if (kind == Kind::kForward) return select(forward, scratch[k], conj(scratch[k]));
    if (kind == Kind::kToReal)
      return halved ? select((k & 1) == 0, real(scratch[k >> 1]), -imag(scratch[k >> 1])) : real(scratch[k]);
    return mirrored(k, length, [&](Value i) {
      if (!halved) return scratch[i];
      const Value half = butterflies.points();
      const Value own = scratch[select(i == half, 0, i)];
      const Value other = conj(scratch[select(i == 0, 0, half - i)]);
      return (own + other + times_minus_i(butterflies.root(i) * (own - other))) * 0.5;
    });
  };
  rows.run(1, {points, bytes, points / 4}, points * 2, [&](const TeamScratch& team, Value /*piece*/) {
    const TeamScratch::ScratchArray scratch = team.new_array(complex);
    team.each(0, butterflies.points(), [&](Value j) { scratch.set(slots.load(j), point(j)); });
    butterflies.run(team, scratch);
    team.each(0, result.size(0), [&](Value k) { result.store(k, outcome(scratch, k) * scale); });
  });
  return out;
}

}  // namespace torch_vk::fft
