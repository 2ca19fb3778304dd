#pragma once

#include "engine/build/adapters/adapters.h"
#include "engine_file_generated.h"

namespace tiercel::detail {

flatbuffers::Offset<index::Adapters> write_adapters(flatbuffers::FlatBufferBuilder& builder, const Adapters& adapters);
/// `engine` is the file's name, for messages.
Adapters read_adapters(const index::Adapters& stored, const std::string& engine);

}  // namespace tiercel::detail
