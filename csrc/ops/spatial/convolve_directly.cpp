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

// An element visits only the windows that have a tap on it: with a stride, few of its taps do.
void image_directly(const Convolution& it) {
  c10::DimVector extents{it.outputs()};
  for (size_t axis = 0; axis < it.windows.size(); ++axis)
    extents.push_back(Cover::most(it.windows[axis], it.response.sizes()[axis + 2]));
  Stencil stencil("convolution", it.image, extents);
  const Handles h(stencil, it, Unknown::kImage);
  c10::SmallVector<Cover, 3> covers;
  for (const Window& window : it.windows) covers.emplace_back(stencil, window);
  stencil.sum(it.image.scalar_type(), [&](Coordinates at) {
    const std::pair<Value, Value> channel = h.inputs.divmod(at[1]);
    Box box = whole(h.outputs.size);
    for (size_t axis = 0; axis < covers.size(); ++axis)
      box.push_back(covers[axis].windows(h.slides[axis], at[axis + 2]));
    return Sum{
        box,
        [=](Coordinates window) {
          const Value output = channel.first * h.outputs.size + window[0];
          return h.response.load(join({at[0], output}, window.slice(1))) *
                 h.filters.load(join({output, channel.second}, h.slides.tap(at.slice(2), window.slice(1))));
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
