#include "capi/handles.h"

using namespace tiercel::capi;

namespace {

const Ports& ports_of(tiercel_network* network) {
  if (!present(network, "network")->ports) network->ports = std::make_unique<Ports>(network->network.describe());
  return *network->ports;
}

template <typename Edit>
tiercel_error* edit(tiercel_network* network, const Edit& change) {
  return guard([&] {
    change(present(network, "network")->network);
    network->ports = nullptr;
  });
}

}  // namespace

tiercel_error* tiercel_network_read_file(const char* path, tiercel_network** network) {
  return make(network, "network", [&] { return tiercel::Network(std::filesystem::path(present(path, "path"))); });
}

tiercel_error* tiercel_network_read_bytes(const void* data, size_t size, tiercel_network** network) {
  return make(network, "network", [&] { return tiercel::Network(bytes_from_c(data, size)); });
}

tiercel_error* tiercel_network_tensor_count(tiercel_network* network, size_t* inputs, size_t* outputs) {
  return guard([&] { ports_of(network).count(inputs, outputs); });
}

tiercel_error* tiercel_network_tensor_info(tiercel_network* network, size_t index, const tiercel_tensor_info** info) {
  return give(info, "info", [&] { return &ports_of(network).c_info_at(index); });
}

tiercel_error* tiercel_network_rename(tiercel_network* network, const char* tensor, const char* name) {
  return edit(network,
              [&](tiercel::Network& model) { model.rename(present(tensor, "tensor"), present(name, "name")); });
}

tiercel_error* tiercel_network_mark_output(tiercel_network* network, const char* tensor) {
  return edit(network, [&](tiercel::Network& model) { model.mark_output(present(tensor, "tensor")); });
}

tiercel_error* tiercel_network_unmark_output(tiercel_network* network, const char* tensor) {
  return edit(network, [&](tiercel::Network& model) { model.unmark_output(present(tensor, "tensor")); });
}

void tiercel_network_destroy(tiercel_network* network) { delete network; }
