// Convolutions with thin groups, as a plain sum for each element. This is their reference kernel.
#include "ops/spatial/convolve.h"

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

}  // namespace

void solve_directly(const Convolution& it, Unknown unknown) {
  switch (unknown) {
    case Unknown::kImage:
      return image_directly(it);
    case Unknown::kFilters:
      return filters_directly(it);
    case Unknown::kResponse:
      return response_directly(it);
  }
}

}  // namespace torch_vk::spatial
