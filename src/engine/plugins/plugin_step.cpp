#include "engine/plugins/plugin_step.h"

#include <algorithm>

#include "plugin/call.h"
#include "plugin/layouts.h"

namespace tiercel::detail {

void invoke_plugin(const ir::Plugin& op, std::span<const PluginMemory> operands, std::span<const PluginMemory> results,
                   const Sizes& sizes, Device device, StreamHandle stream) {
  const plugin::Call& call = *op.call;
  const plugin::Signature& signature = call.signature;
  const auto view = [&](const PluginMemory& memory, DType dtype, const Dims& shape, plugin::Layout layout) {
    plugin::Buffer buffer{{memory.address, dtype, shape, device}, layout, plugin::strides_of(shape, layout)};
    buffer.owner = memory.owner;
    return buffer;
  };

  plugin::Invocation invocation{.attributes = signature.attributes, .stream = stream, .tactic = call.choice.tactic};
  const Dims own_sizes = evaluate(op.sizes, sizes);
  for (std::size_t position = 0; position < signature.positions(); ++position) {
    const bool is_input = position < operands.size();
    plugin::Buffer buffer =
        view(is_input ? operands[position] : results[position - operands.size()], call.choice.types[position],
             evaluate(signature.type(position).shape, own_sizes), call.choice.layouts[position]);
    buffer.read_only = is_input && std::ranges::count(op.results, position, &ir::Plugin::Result::alias) == 0;
    (is_input ? invocation.inputs : invocation.outputs).push_back(std::move(buffer));
  }
  const Dims workspace = call.workspace ? evaluate(op.results.back().type.shape, sizes) : Dims{0};
  invocation.workspace =
      view(call.workspace ? results.back() : PluginMemory{}, DType::uint8, workspace, plugin::Layout::linear);
  plugin::call_user(signature.id, "impl", [&] { call.definition->impl(invocation); });
}

}  // namespace tiercel::detail
