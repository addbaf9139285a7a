#include "backend/runtime/generator.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/Synchronized.h>

#include "backend/runtime/devices.h"
#include "backend/runtime/graph.h"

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

  uint64_t current_seed() const override {
    return CapturedDraws::behind(stream()) ? stream_.seed : stream().seed;
  }
  void set_current_seed(uint64_t seed) override { stream() = {seed, 0}; }
  uint64_t get_offset() const override { return stream().offset; }
  void set_offset(uint64_t offset) override { stream().offset = offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom(/*is_cuda=*/true));
    return stream().seed;
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const StoredState state{.seed = stream().seed, .offset = stream().offset};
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
    stream() = {state.seed, state.offset};
  }

  // Gives the stream as it was.
  RandomStream advance(uint64_t words) {
    const std::scoped_lock lock(mutex_);
    RandomStream& now = stream();
    return std::exchange(now, {now.seed, now.offset + words});
  }

 private:
  RandomStream& stream() const {
    Graph* const graph = Graph::capturing();
    if (graph == nullptr) return stream_;
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): replays will advance it
    auto self = c10::intrusive_ptr<GeneratorImpl>::reclaim_copy(const_cast<Generator*>(this));
    return graph->stream_of(at::Generator(std::move(self)), stream_);
  }

  Generator* clone_impl() const override {
    auto* const twin = new Generator(device().index());
    twin->stream_ = stream();
    return twin;
  }

  mutable RandomStream stream_{c10::default_rng_seed_val, 0};
};

using DrawsByToken = std::map<uint64_t, std::weak_ptr<const CapturedDraws>>;

c10::Synchronized<DrawsByToken> draws_by_token;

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
  // As on CUDA, offsets count words.
  return at::get_generator_or_default<Generator>(generator, default_generator(device.index()))->advance(4);
}

std::shared_ptr<CapturedDraws> CapturedDraws::of(const at::Generator& generator) {
  const uint64_t token = c10::detail::getNonDeterministicRandom(/*is_cuda=*/false);
  auto draws = std::make_shared<CapturedDraws>(CapturedDraws{generator, token, {token, 0}, {}});
  draws_by_token.withLock([&](DrawsByToken& all) {
    std::erase_if(all, [](const auto& it) { return it.second.expired(); });
    all.emplace(token, draws);
  });
  return draws;
}

std::shared_ptr<const CapturedDraws> CapturedDraws::behind(const RandomStream& stream) {
  return draws_by_token.withLock([&](const DrawsByToken& all) {
    const auto found = all.find(stream.seed);
    return found == all.end() ? nullptr : found->second.lock();
  });
}

void CapturedDraws::advance() {
  auto* const own = generator.get<Generator>();
  start = own->advance(captured.offset);
  if (captured.seed == token) return;
  own->set_current_seed(captured.seed);  // the captured work has seeded it
  own->set_offset(captured.offset);
}

}  // namespace torch_vk
