use std::fmt;

use crate::{ffi, sys};

/// What every fallible call gives.
pub type Result<T> = std::result::Result<T, Error>;

/// The kind of a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorCode {
    /// A wrong name, type, shape, device or option.
    InvalidArgument,
    /// The ONNX model is damaged or breaks the specification.
    InvalidModel,
    /// The engine file is damaged, or comes from a newer release.
    InvalidEngine,
    /// The model is valid, but uses something that Tiercel lacks.
    Unsupported,
    /// A device or a library is missing.
    Unavailable,
    /// A file could not be read or written.
    Io,
    /// Another thread is using the context.
    Busy,
    /// The host or the device has no room.
    OutOfMemory,
    /// The GPU or its driver reported a failure.
    Device,
    /// The work was asked to stop.
    Cancelled,
    /// A fault in Tiercel itself.
    Internal,
    /// A 16-bit tensor or a capacity was too small for this run. The next run has a larger one.
    Overflow,
}

/// A failure. Its message names the file, node or tensor, the cause and the remedy.
#[derive(Clone, Debug)]
pub struct Error {
    code: ErrorCode,
    message: String,
}

impl Error {
    /// Its kind.
    pub fn code(&self) -> ErrorCode {
        self.code
    }

    pub(crate) fn new(code: ErrorCode, message: String) -> Self {
        Self { code, message }
    }

    pub(crate) fn invalid(message: String) -> Self {
        Self::new(ErrorCode::InvalidArgument, message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Takes what a C function has returned.
pub(crate) unsafe fn check(error: *mut sys::tiercel_error) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    let code = match sys::tiercel_error_code(error) {
        sys::TIERCEL_INVALID_ARGUMENT => ErrorCode::InvalidArgument,
        sys::TIERCEL_INVALID_MODEL => ErrorCode::InvalidModel,
        sys::TIERCEL_INVALID_ENGINE => ErrorCode::InvalidEngine,
        sys::TIERCEL_UNSUPPORTED => ErrorCode::Unsupported,
        sys::TIERCEL_UNAVAILABLE => ErrorCode::Unavailable,
        sys::TIERCEL_IO => ErrorCode::Io,
        sys::TIERCEL_BUSY => ErrorCode::Busy,
        sys::TIERCEL_OUT_OF_MEMORY => ErrorCode::OutOfMemory,
        sys::TIERCEL_DEVICE => ErrorCode::Device,
        sys::TIERCEL_CANCELLED => ErrorCode::Cancelled,
        sys::TIERCEL_OVERFLOW => ErrorCode::Overflow,
        _ => ErrorCode::Internal,
    };
    let message = ffi::text(sys::tiercel_error_message(error));
    sys::tiercel_error_destroy(error);
    Err(Error { code, message })
}
