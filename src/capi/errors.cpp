#include <new>
#include <stdexcept>

#include "capi/boundary.h"

namespace tiercel::capi {
namespace {

/// For when there is no memory to make an error. It is never destroyed.
tiercel_error* const no_memory =
    new tiercel_error{TIERCEL_OUT_OF_MEMORY, "the host ran out of memory; free some, or use smaller shapes"};

}  // namespace

tiercel_code code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument: return TIERCEL_INVALID_ARGUMENT;
    case ErrorCode::invalid_model: return TIERCEL_INVALID_MODEL;
    case ErrorCode::invalid_engine: return TIERCEL_INVALID_ENGINE;
    case ErrorCode::unsupported: return TIERCEL_UNSUPPORTED;
    case ErrorCode::unavailable: return TIERCEL_UNAVAILABLE;
    case ErrorCode::io: return TIERCEL_IO;
    case ErrorCode::busy: return TIERCEL_BUSY;
    case ErrorCode::out_of_memory: return TIERCEL_OUT_OF_MEMORY;
    case ErrorCode::device: return TIERCEL_DEVICE;
    case ErrorCode::cancelled: return TIERCEL_CANCELLED;
    case ErrorCode::overflow: return TIERCEL_OVERFLOW;
    case ErrorCode::internal: break;
  }
  return TIERCEL_INTERNAL;
}

tiercel_error* caught() noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    return new tiercel_error{code_of(error.code()), error.what()};
  } catch (const std::bad_alloc&) {
    return no_memory;
  } catch (const std::length_error&) {
    return no_memory;
  } catch (const std::exception& error) {
    return new tiercel_error{TIERCEL_INTERNAL, error.what()};
  } catch (...) {
    return new tiercel_error{TIERCEL_INTERNAL, "an exception of an unknown type was thrown"};
  }
} catch (const std::bad_alloc&) {
  return no_memory;
}

}  // namespace tiercel::capi

tiercel_code tiercel_error_code(const tiercel_error* error) { return error != nullptr ? error->code : TIERCEL_OK; }

const char* tiercel_error_message(const tiercel_error* error) { return error != nullptr ? error->message.c_str() : ""; }

void tiercel_error_destroy(tiercel_error* error) {
  if (error != tiercel::capi::no_memory) delete error;
}
