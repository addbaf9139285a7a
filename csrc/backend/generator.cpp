#include "backend/generator.h"

#include <ATen/EmptyTensor.h>

#include "backend/devices.h"

namespace torch_vk {
namespace {

// Users store these bytes, little-endian. A new layout takes a new version, and still reads this one.
struct StoredState {
  std::array<char, 4> magic{'v', 'k', 'r', 'g'};
  uint32_t version = 1;
  uint64_t seed = 0;
  uint64_t offset = 0;
};

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::DeviceIndex index)
      : GeneratorImpl({kVk, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  static c10::DeviceType device_type() { return kVk; }

  uint64_t current_seed() const override { return stream_.seed; }
  void set_current_seed(uint64_t seed) override { stream_ = {seed, 0}; }
  uint64_t get_offset() const override { return stream_.offset; }
  void set_offset(uint64_t offset) override { stream_.offset = offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return stream_.seed;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const StoredState state{.seed = stream_.seed, .offset = stream_.offset};
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof(state)}, c10::kByte);
    std::memcpy(bytes.mutable_data_ptr(), &state, sizeof(state));
    return bytes.getIntrusivePtr();
  }

  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    const StoredState expected;
    StoredState state{.magic = {}};
    const auto size = static_cast<size_t>(bytes.numel());
    if (size > 0) std::memcpy(&state, bytes.data(), std::min(size, sizeof(state)));
    TORCH_CHECK(state.magic == expected.magic, "set_state: this is not the state of a vk generator");
    TORCH_CHECK(state.version == expected.version, "set_state: the state has version ", state.version,
                ", which needs a newer torch-vk");
    TORCH_CHECK(size == sizeof(state), "set_state: the state has ", size, " bytes instead of ",
                sizeof(state));
    stream_ = {state.seed, state.offset};
  }

  RandomStream advance() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(stream_, {stream_.seed, stream_.offset + 4});  // as on CUDA, offsets count words
  }

 private:
  Generator* clone_impl() const override {
    auto* const twin = new Generator(device().index());
    twin->stream_ = stream_;
    return twin;
  }

  RandomStream stream_{c10::default_rng_seed_val, 0};
};

}  // namespace

at::Generator new_generator(c10::DeviceIndex index) {
  return at::make_generator<Generator>(index < 0 ? current_index() : index);
}

const at::Generator& default_generator(c10::DeviceIndex index) {
  static const auto* const generators = [] {
    auto* const all = new std::vector<at::Generator>();
    for (c10::DeviceIndex each = 0; each < vulkan::Device::kMost; ++each)
      all->emplace_back(new_generator(each)).seed();
    return all;
  }();
  return generators->at(index < 0 ? current_index() : index);
}

RandomStream next_stream(const std::optional<at::Generator>& generator, c10::Device device) {
  return at::get_generator_or_default<Generator>(generator, default_generator(device.index()))->advance();
}

}  // namespace torch_vk
