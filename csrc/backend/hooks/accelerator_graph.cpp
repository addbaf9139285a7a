// torch.accelerator.Graph.
#include "backend/runtime/torch_versions.h"

#if TORCH_VK_HAS_ACCELERATOR_GRAPH
#include <ATen/core/GraphImplInterface.h>

#include <fstream>

#include "backend/runtime/graph.h"

namespace torch_vk {
namespace {

class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  explicit AcceleratorGraph(const at::GraphImplArgs& /*arguments*/) {}

  void capture_begin(c10::MempoolId_t pool, at::GraphCaptureMode /*mode*/) override {
    graph_.begin_capture(pool.second);
  }
  void capture_end() override { graph_.end_capture(); }
  void instantiate() override {}
  void replay() override { graph_.replay(); }
  void reset() override { graph_.reset(); }
  c10::MempoolId_t pool() const override { return {0, graph_.pool()}; }
  void enable_debug_mode() override {}
  void debug_dump(const std::string& path) override {
    TORCH_CHECK(std::ofstream(path) << graph_.describe(), "debug_dump: cannot write ", path);
  }

 private:
  Graph graph_;
};

}  // namespace
}  // namespace torch_vk

namespace at {
REGISTER_GRAPH_IMPL(VK, torch_vk::AcceleratorGraph)
}  // namespace at
#endif
