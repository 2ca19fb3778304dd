#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tiercel/network.h"

/// Reads and changes protobuf messages while they stay encoded.
namespace tiercel::onnx {

// Fields of onnx.proto.
constexpr int kIrVersion = 1, kGraph = 7, kOpset = 8, kMetadata = 14;                         // ModelProto
constexpr int kNode = 1, kGraphName = 2, kInitializer = 5, kInput = 11, kOutput = 12;         // GraphProto
constexpr int kValueInfo = 13, kSparseInitializer = 15;                                       // GraphProto
constexpr int kNodeInput = 1, kNodeOutput = 2, kOpType = 4, kNodeAttribute = 5, kDomain = 7;  // NodeProto
constexpr int kSubgraph = 6;                                                                  // AttributeProto
constexpr int kTensorName = 8, kExternalData = 13, kDataLocation = 14;                        // TensorProto

/// Calls `visit` with each field's number, its contents and its whole encoding. One that holds a number has the number
/// 0.
void for_each_field(std::string_view message,
                    const std::function<void(int, std::string_view, std::string_view)>& visit);
std::vector<std::string_view> fields_of(std::string_view message, int wanted);
/// The numbers in one field of a message.
Dims integers_of(std::string_view message, unsigned field);

/// Unlike protozero's own, it has room for more than 4 GiB.
std::string field_header(int field, std::size_t size);

/// The message with the contents of each field that `change` gives something for replaced.
using Change = std::function<std::optional<std::string>(int field, std::string_view contents)>;
std::optional<std::string> changed(std::string_view message, const Change& change);

}  // namespace tiercel::onnx
