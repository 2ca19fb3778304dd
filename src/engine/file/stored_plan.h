#pragma once

#include <string>
#include <vector>

#include "engine/build/variant.h"
#include "engine/file/blob.h"

namespace tiercel::detail {

/// A digest of the sources that decide a plan. The build writes this function.
const char* plan_digest();

/// Names the release and that digest, so that no saved plan outlives a change to the code that made it.
std::string plan_format();

/// No blobs where the back end would rather compile again, or nothing was compiled.
std::vector<Blob> store_plan(const Variant& variant);

/// All but the executables, as bytes that are only for comparing.
std::vector<std::byte> outline_of(const Variant& variant);

/// Throws `unsupported` where the back end cannot use it. The inputs come without their profiles.
Variant restore_plan(const std::vector<Blob>& blobs, plan::Backend& backend);

}  // namespace tiercel::detail
