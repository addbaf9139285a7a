// Stockham's passes, one launch for each factor of the length, and Bluestein's method for large primes.
#include "ops/fft/fft_passes.h"

#include <c10/util/accumulate.h>

#include <bit>

#include "backend/runtime/allocator.h"
#include "engines/elementwise/map.h"
#include "ops/fft/fft_in_scratch.h"
#include "ops/fft/fft_tables.h"
#include "tune/heuristics.h"

namespace torch_vk::fft {
namespace {

// Above this, summing a factor's terms one by one costs more than a convolution.
constexpr int64_t kLargestRadix = 61;

// Their product falls short of a length that has a larger prime factor.
c10::DimVector radices_of(int64_t length) {
  c10::DimVector radices;
  for (; length % 4 == 0; length /= 4) radices.push_back(4);
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    for (; length % radix == 0; length /= radix) radices.push_back(radix);
  }
  return radices;
}

Value conj_unless(Value keep, Value z) { return select(keep, z, conj(z)); }

// Joins each `radix` transforms of length `done` into one. Tensors are contiguous (outer, length, inner).
class Pass : public Launch {
 public:
  Pass(const at::Tensor& from, const at::Tensor& to, int64_t radix, int64_t done, bool forward)
      : Launch("fft", from.device()),
        elements_(from.numel()),
        radix_(radix),
        from_(pointer(from, false)),
        to_(pointer(to, true)),
        roots_(pointer(roots(from.size(1), from), false)),
        forward_(scalar(forward, c10::kBool)),
        inner_(divisor(from.size(2))),
        done_(divisor(done)),
        groups_(divisor(from.size(1) / (done * radix))),
        length_(index(from.size(1))) {
    will_reach(2 * from.size(1));
  }

  // One thread for each result, for any radix.
  void run_as_sums() {
    const Divisor radix = divisor(radix_);
    const Value count = index(elements_);
    dispatch({ceil_div(elements_, tune::kPlainThreads), tune::kPlainThreads, static_cast<double>(radix_)},
             [&] {
               when(global_index() < count, [&] {
                 const auto [position, lane] = inner_.divmod(global_index());
                 const auto [part, k] = done_.divmod(position);
                 const auto [group, harmonic] = radix.divmod(part);
                 const Terms terms = terms_of(group, k, lane);
                 const Value turn = (harmonic * done_.size + k) * groups_.size;
                 Variable angle(turn);
                 Variable sum(from_.load(terms.first));
                 loop(1, radix.size, [&](Value t) {
                   sum = multiply_add(from_.load(terms.first + t * terms.step), root(angle), sum);
                   angle = angle + turn - select(angle + turn < length_, 0, length_);
                 });
                 to_.store(global_index(), sum);
               });
             });
  }

  // One thread for four results, with a fifth of the multiplications.
  void run_as_butterflies() {
    const Value count = index(elements_ / 4);
    dispatch({ceil_div(elements_ / 4, tune::kPlainThreads), tune::kPlainThreads}, [&] {
      when(global_index() < count, [&] {
        const auto [position, lane] = inner_.divmod(global_index());
        const auto [group, k] = done_.divmod(position);
        const Terms terms = terms_of(group, k, lane);
        Values x{from_.load(terms.first)};
        for (int t = 1; t < 4; ++t) {
          x.push_back(from_.load(terms.first + literal(t) * terms.step) *
                      root(literal(t) * k * groups_.size));
        }
        const Values harmonics = four_harmonics(x);
        for (int harmonic = 0; harmonic < 4; ++harmonic) {
          to_.store(((group * 4 + literal(harmonic)) * done_.size + k) * inner_.size + lane,
                    select(forward_, harmonics[harmonic], harmonics[(4 - harmonic) % 4]));
        }
      });
    });
  }

 private:
  struct Terms {
    Value first;
    Value step;
  };

  // Where the inputs of frequency k lie. `group` counts the joined transforms of all signals.
  Terms terms_of(Value group, Value k, Value lane) const {
    const auto [signal, own] = groups_.divmod(group);
    return {(signal * length_ + own * done_.size + k) * inner_.size + lane,
            groups_.size * done_.size * inner_.size};
  }

  Value root(Value angle) const { return conj_unless(forward_, roots_.load(angle)); }

  int64_t elements_;
  int64_t radix_;
  Pointer from_;
  Pointer to_;
  Pointer roots_;
  Value forward_;
  Divisor inner_;
  Divisor done_;
  Divisor groups_;
  Value length_;
};

// x times a table along dim 1, cut or padded with zeros to `length`.
at::Tensor modulated(const at::Tensor& x, const at::Tensor& table, bool forward, int64_t length) {
  at::Tensor out = new_tensor({x.size(0), length, x.size(2)}, x.scalar_type(), x.device());
  Map map("fft", out);
  const Array signal = map.reads(x, 1);
  const Array factors = map.reads(table);
  const Value as_given = map.scalar(forward, c10::kBool);
  const Value k = map.coordinate(1);
  const Output y = map.output(out);
  map.run([&] {
    y.store(value_if(
        k < factors.size(0), [&] { return signal.load(k) * conj_unless(as_given, factors.load(k)); }, 0));
  });
  return out;
}

// Of the conjugate chirp, wrapped around `padded` points. That is even, so conjugation inverts this too.
at::Tensor chirp_spectrum(const at::Tensor& chirp, int64_t padded) {
  return cached(Table::kChirpSpectrum, chirp.size(0), chirp, [&] {
    const at::Tensor wrapped = new_tensor({padded}, chirp.scalar_type(), chirp.device());
    Map map("fft", wrapped);
    const Array table = map.reads(chirp);
    const Value period = map.index(padded);
    const Value share =
        map.scalar(1 / static_cast<double>(padded), c10::toRealValueType(chirp.scalar_type()));
    const Value k = map.coordinate(0);
    const Output y = map.output(wrapped);
    map.run([&] {
      const Value distance = minimum(k, period - k);
      y.store(value_if(distance < table.size(0), [&] { return conj(table.load(distance)) * share; }, 0));
    });
    return transform(wrapped, 0, true);
  });
}

at::Tensor by_convolution(const at::Tensor& x, bool forward) {
  const int64_t length = x.size(1);
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
  const at::Tensor table = chirp(length, x);
  at::Tensor work = transform(modulated(x, table, forward, padded), 1, true);
  work = modulated(work, chirp_spectrum(table, padded), forward, padded);
  return modulated(transform(work, 1, false), table, forward, length);
}

}  // namespace

at::Tensor transform(const at::Tensor& x, int64_t dim, bool forward) {
  if (x.numel() == 0) return at::empty(x.sizes(), x.options());
  const int64_t length = x.size(dim);
  at::Tensor at_once =
      transform_in_scratch(x, {forward ? Kind::kForward : Kind::kBackward, dim, length, length});
  if (at_once.defined()) return at_once;
  at::Tensor signals = x.contiguous().view({c10::multiply_integers(x.sizes().slice(0, dim)), length, -1});
  const c10::DimVector radices = radices_of(length);
  if (c10::multiply_integers(radices) != length) return by_convolution(signals, forward).view(x.sizes());

  int64_t done = 1;
  for (const int64_t radix : radices) {
    const at::Tensor joined = new_tensor(signals.sizes(), x.scalar_type(), x.device());
    Pass pass(signals, joined, radix, done, forward);
    if (radix == 4 && length >= tune::kLeastForButterflies) {
      pass.run_as_butterflies();
    } else {
      pass.run_as_sums();
    }
    signals = joined;
    done *= radix;
  }
  return signals.view(x.sizes());
}

}  // namespace torch_vk::fft
