// Formulas gather the patches as a matrix product reads them, so there is no workspace.
#include "ops/spatial/convolve.h"

#include <c10/util/accumulate.h>

#include "engines/matmul/matmul.h"

namespace torch_vk::spatial {
namespace {

// A Convolution within a kernel.
struct Handles {
  Handles(Launch& launch, const Convolution& it, Unknown unknown)
      : image(unknown == Unknown::kImage ? launch.writes(it.image) : launch.reads(it.image)),
        filters(unknown == Unknown::kFilters ? launch.writes(it.filters) : launch.reads(it.filters)),
        response(unknown == Unknown::kResponse ? launch.writes(it.response) : launch.reads(it.response)),
        bias(launch.reads(it.bias)),
        slides(launch, it.windows, it.image.sizes(), it.response.sizes()),
        inputs(launch.divisor(it.inputs())),
        outputs(launch.divisor(it.outputs())) {}

  // `window` starts with the batch, and `tap` with the input channel within the group.
  Value patch(Value group, Coordinates window, Coordinates tap) const {
    return slides.element(window.slice(1), tap.slice(1))
        .load(image, {window[0], group * inputs.size + tap[0]});
  }

  // The response in which a tap meets an element. Here `tap` starts with the output channel in the group.
  Value echo(Value group, Coordinates element, Coordinates tap) const {
    return slides.window(element.slice(1), tap.slice(1))
        .load(response, {element[0], group * outputs.size + tap[0]});
  }

  void store(const Array& target, Coordinates at, Value sum) const {
    target.store(at, bias.defined() ? sum + bias.load(at[1]) : sum);
  }

  Array image, filters, response, bias;
  Slides slides;
  Divisor inputs, outputs;
};

Values with_channel(Coordinates at, Value channel) { return join({at[0], channel}, at.slice(1)); }
Values without_channel(Coordinates at) { return join(at[0], at.slice(2)); }

// Orders (channel, taps...) as the memory of `source` does.
Unravel unravel_taps(Launch& launch, c10::IntArrayRef sizes, const at::Tensor& source) {
  return {launch, sizes, has_channels_last(source) ? 0 : sizes.size() - 1};
}

void response_directly(const Convolution& it) {
  Stencil stencil("convolution", it.response, it.filters.sizes().slice(1));
  const Handles h(stencil, it, Unknown::kResponse);
  stencil.sum(it.image.scalar_type(), [&](Coordinates at) {
    const Value group = h.outputs.divmod(at[1]).first;
    return Sum{whole(join(h.inputs.size, h.slides.taps())),
               [=](Coordinates tap) {
                 return h.patch(group, without_channel(at), tap) * h.filters.load(join(at[1], tap));
               },
               [=](Value sum) { h.store(h.response, at, sum); }};
  });
}

void response_by_product(const Convolution& it) {
  const c10::IntArrayRef depth = it.filters.sizes().slice(1);
  Matmul matmul("convolution", it.image.device(),
                {it.groups, it.outputs(), c10::multiply_integers(it.all_windows()),
                 c10::multiply_integers(depth), true, has_channels_last(it.image)},
                it.image.scalar_type());
  const Handles h(matmul, it, Unknown::kResponse);
  const Unravel window(matmul, it.all_windows());
  const Unravel tap = unravel_taps(matmul, depth, it.image);
  matmul.run([&](Value group, Value row,
                 Value k) { return h.filters.load(join(group * h.outputs.size + row, tap(k))); },
             [&](Value group, Value k, Value column) {
               const Values at = window(column);
               return h.patch(group, at, tap(k));
             },
             [&](Value group, Value row, Value column, Value sum) {
               const Values at = window(column);
               h.store(h.response, with_channel(at, group * h.outputs.size + row), sum);
             });
}

void image_directly(const Convolution& it) {
  Stencil stencil("convolution", it.image, concatenated(it.outputs(), it.taps()));
  const Handles h(stencil, it, Unknown::kImage);
  stencil.sum(it.image.scalar_type(), [&](Coordinates at) {
    const std::pair<Value, Value> channel = h.inputs.divmod(at[1]);
    return Sum{whole(join(h.outputs.size, h.slides.taps())),
               [=](Coordinates tap) {
                 const Values filter{channel.first * h.outputs.size + tap[0], channel.second};
                 return h.echo(channel.first, without_channel(at), tap) *
                        h.filters.load(join(filter, tap.slice(1)));
               },
               [=](Value sum) { h.store(h.image, at, sum); }};
  });
}

// With a stride, an element meets only every stride-th tap. Elements that meet the same taps form a phase,
// and each phase is a product of its own, so no zeros are multiplied.
void image_by_product(const Convolution& it) {
  const size_t rank = it.windows.size();
  const auto period_of = [](const Window& window) { return window.dilation == 1 ? window.stride : 1; };
  c10::DimVector phases{it.groups};
  c10::DimVector elements{it.image.size(0)};
  c10::DimVector taps{it.outputs()};
  for (size_t axis = 0; axis < rank; ++axis) {
    const Window& window = it.windows[axis];
    const int64_t size = it.image.sizes()[axis + 2];
    phases.push_back(std::min(period_of(window), size));
    elements.push_back(ceil_div(size, period_of(window)));
    taps.push_back(ceil_div(window.taps, period_of(window)));
  }
  Matmul matmul(
      "convolution", it.image.device(),
      {c10::multiply_integers(phases), it.inputs(), c10::multiply_integers(elements),
       c10::multiply_integers(taps), !has_channels_last(it.filters), has_channels_last(it.response)},
      it.image.scalar_type());
  const Handles h(matmul, it, Unknown::kImage);
  const Unravel phase_of(matmul, phases);
  const Unravel element_of(matmul, elements);
  const Unravel tap_of = unravel_taps(matmul, taps, it.response);
  c10::SmallVector<Divisor, 3> periods;
  for (const Window& window : it.windows) periods.push_back(matmul.divisor(period_of(window)));

  const auto element = [&](const Values& phase, Value column) {
    Place place{element_of(column), true};
    for (size_t axis = 0; axis < rank; ++axis) {
      Value& at = place.coordinates[axis + 1];
      at = at * periods[axis].size + phase[axis + 1];
      place.exists = place.exists && at < h.slides[axis].size;
    }
    return place;
  };
  const auto tap = [&](const Values& phase, Value k) {
    Place place{tap_of(k), true};
    for (size_t axis = 0; axis < rank; ++axis) {
      const Value first = periods[axis].divmod(phase[axis + 1] + h.slides[axis].padding).second;
      Value& at = place.coordinates[axis + 1];
      at = at * periods[axis].size + first;
      place.exists = place.exists && at < h.slides[axis].taps;
    }
    return place;
  };
  matmul.run(
      [&](Value batch, Value row, Value k) {
        const Values phase = phase_of(batch);
        Place place = tap(phase, k);
        const Value filter = phase[0] * h.outputs.size + std::exchange(place.coordinates[0], row);
        return place.load(h.filters, filter);
      },
      [&](Value batch, Value k, Value column) {
        const Values phase = phase_of(batch);
        const Place place = element(phase, column);
        return h.echo(phase[0], place.coordinates, tap(phase, k).coordinates);
      },
      [&](Value batch, Value row, Value column, Value sum) {
        const Values phase = phase_of(batch);
        const Place place = element(phase, column);
        when(place.exists,
             [&] { h.store(h.image, with_channel(place.coordinates, phase[0] * h.inputs.size + row), sum); });
      });
}

void filters_directly(const Convolution& it) {
  Stencil stencil("convolution", it.filters, it.all_windows());
  const Handles h(stencil, it, Unknown::kFilters);
  const Values counts = stencil.indices(it.all_windows());
  stencil.sum(it.image.scalar_type(), [&](Coordinates at) {
    const Value group = h.outputs.divmod(at[0]).first;
    return Sum{whole(counts),
               [=](Coordinates window) {
                 return h.patch(group, window, at.slice(1)) * h.response.load(with_channel(window, at[0]));
               },
               [=](Value sum) { h.filters.store(at, sum); }};
  });
}

void filters_by_product(const Convolution& it) {
  const c10::IntArrayRef columns = it.filters.sizes().slice(1);
  Matmul matmul(
      "convolution", it.image.device(),
      {it.groups, it.outputs(), c10::multiply_integers(columns), c10::multiply_integers(it.all_windows()),
       !has_channels_last(it.response), !has_channels_last(it.image)},
      it.image.scalar_type());
  const Handles h(matmul, it, Unknown::kFilters);
  const Unravel window(matmul, it.all_windows());
  const Unravel tap = unravel_taps(matmul, columns, it.image);
  matmul.run(
      [&](Value group, Value row, Value k) {
        const Values at = window(k);
        return h.response.load(with_channel(at, group * h.outputs.size + row));
      },
      [&](Value group, Value k, Value column) {
        const Values at = window(k);
        return h.patch(group, at, tap(column));
      },
      [&](Value group, Value row, Value column, Value sum) {
        const Values at = tap(column);
        h.filters.store(join(group * h.outputs.size + row, at), sum);
      });
}

}  // namespace

void solve(const Convolution& it, Unknown unknown) {
  const bool direct = it.has_thin_groups();
  switch (unknown) {
    case Unknown::kImage:
      return direct ? image_directly(it) : image_by_product(it);
    case Unknown::kFilters:
      return direct ? filters_directly(it) : filters_by_product(it);
    case Unknown::kResponse:
      return direct ? response_directly(it) : response_by_product(it);
  }
}

}  // namespace torch_vk::spatial
