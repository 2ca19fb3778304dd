//! What a program sets once, for the whole process.

use std::os::raw::{c_char, c_void};
use std::path::Path;
use std::ptr;

use crate::device::Device;
use crate::error::{check, Result};
use crate::{ffi, sys};

/// How much a message matters.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogLevel {
    Warning,
    Info,
}

/// Sends the library's messages to `handler`, on any thread. Without one, warnings go to stderr.
pub fn set_log_handler<F: Fn(LogLevel, &str) + Send + Sync + 'static>(handler: F) -> Result<()> {
    unsafe extern "C" fn call<F: Fn(LogLevel, &str)>(user: *mut c_void, level: i32, message: *const c_char) {
        let level = if level == sys::TIERCEL_LOG_WARNING { LogLevel::Warning } else { LogLevel::Info };
        ffi::contain((), || (*user.cast::<F>())(level, &ffi::text(message)));
    }
    let (user, finalize) = ffi::into_user(handler);
    unsafe { check(sys::tiercel_set_log_callback(Some(call::<F>), user, finalize)) }
}

/// A source of one device's memory. For a GPU, its CUDA context is current in the calls.
///
/// # Safety
/// What `allocate` gives is that device's memory, of that size, and nothing else uses it until it is released.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// Null where there is no room.
    fn allocate(&self, bytes: usize, alignment: usize) -> *mut u8;

    /// Takes memory back.
    ///
    /// # Safety
    /// `allocate` gave it, for that many bytes.
    unsafe fn release(&self, memory: *mut u8, bytes: usize);
}

/// From now on, this process takes that device's memory from `allocator`, or with `None` from the default. Memory always
/// goes back to the allocator that gave it, which is dropped after the last.
pub fn set_allocator(device: Device, allocator: Option<Box<dyn Allocator>>) -> Result<()> {
    unsafe extern "C" fn allocate(user: *mut c_void, bytes: usize, alignment: usize) -> *mut c_void {
        ffi::contain(ptr::null_mut(), || (*user.cast::<Box<dyn Allocator>>()).allocate(bytes, alignment).cast())
    }
    unsafe extern "C" fn release(user: *mut c_void, memory: *mut c_void, bytes: usize) {
        ffi::contain((), || (*user.cast::<Box<dyn Allocator>>()).release(memory.cast(), bytes));
    }
    unsafe {
        check(match allocator.map(ffi::into_user) {
            Some((user, finalize)) => {
                sys::tiercel_set_allocator(device.to_c(), Some(allocate), Some(release), user, finalize)
            }
            None => sys::tiercel_set_allocator(device.to_c(), None, None, ptr::null_mut(), None),
        })
    }
}

/// Adds a shared library's plugins. It blocks while the library is loaded.
///
/// # Safety
/// The library's code runs in this process.
pub unsafe fn load_plugins(library: impl AsRef<Path>) -> Result<()> {
    check(sys::tiercel_load_plugins(ffi::c_path(library.as_ref())?.as_ptr()))
}
