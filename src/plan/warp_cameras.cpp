#include "plan/warp_cameras.h"

#include "core/fail.h"

namespace tiercel::plan {

std::vector<WarpCamera> cameras_of(const Kernel& kernel) {
  const ir::Warp& warp = *kernel.anchored_by<ir::Warp>();
  const auto buffer_of = [&](std::size_t position) {
    const ScalarProgram& operand = kernel.operands[position];
    const Address* load = operand.as_load();
    expect(load != nullptr && load->offset == flatten(indices_of(operand.space), operand.space),
           "a warp's operands to lie in memory");
    return load->buffer;
  };
  std::vector<WarpCamera> cameras;
  for (std::size_t first = 0; first < kernel.operands.size(); first += warp.operands_per_camera()) {
    cameras.push_back({kernel.operands[first].space[0], buffer_of(first), buffer_of(first + 1), buffer_of(first + 2),
                       warp.stacks ? buffer_of(first + 3) : -1});
  }
  for (const Store& store : kernel.epilogue.stores) {
    const int result = std::get<AnchorResult>(kernel.epilogue.instructions[store.value].what).result;
    WarpCamera& camera = cameras[result / warp.results_per_camera()];
    (result % warp.results_per_camera() == 0 ? camera.packed : camera.stacked) = store.address.buffer;
  }
  return cameras;
}

}  // namespace tiercel::plan
