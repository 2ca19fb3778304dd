//! The C interface's conventions, each written once.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::raw::{c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use crate::error::{check, Error, Result};
use crate::sys;

pub(crate) trait Destroy {
    const DESTROY: unsafe extern "C" fn(*mut Self);
}

macro_rules! destroyed_by {
    ($($handle:ident: $destroy:ident),*) => {$(
        impl Destroy for sys::$handle {
            const DESTROY: unsafe extern "C" fn(*mut Self) = sys::$destroy;
        }
    )*};
}

destroyed_by!(
    tiercel_bytes: tiercel_bytes_destroy,
    tiercel_completion: tiercel_completion_destroy,
    tiercel_context: tiercel_context_destroy,
    tiercel_engine: tiercel_engine_destroy,
    tiercel_options: tiercel_options_destroy,
    tiercel_pool: tiercel_pool_destroy,
    tiercel_stream: tiercel_stream_destroy,
    tiercel_tensor: tiercel_tensor_destroy,
    tiercel_working_memory: tiercel_working_memory_destroy
);

pub(crate) struct Handle<T: Destroy>(NonNull<T>);

// No handle belongs to a thread. Threads may share those that are passed as const, a context refuses a second user,
// and options never leave the thread that sets them.
unsafe impl<T: Destroy> Send for Handle<T> {}
unsafe impl<T: Destroy> Sync for Handle<T> {}

impl<T: Destroy> Handle<T> {
    pub unsafe fn adopt(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    /// Calls a function that gives a new handle.
    pub unsafe fn create(call: impl FnOnce(*mut *mut T) -> *mut sys::tiercel_error) -> Result<Self> {
        Ok(Self::adopt(get(call)?).expect("a call that succeeds to give a handle"))
    }

    pub fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Destroy> Drop for Handle<T> {
    fn drop(&mut self) {
        unsafe { (T::DESTROY)(self.raw()) }
    }
}

/// Calls a function that gives one value through a pointer.
pub(crate) unsafe fn get<T>(call: impl FnOnce(*mut T) -> *mut sys::tiercel_error) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(call(value.as_mut_ptr()))?;
    Ok(value.assume_init())
}

pub(crate) unsafe fn bytes(
    call: impl FnOnce(*mut *mut sys::tiercel_bytes) -> *mut sys::tiercel_error,
) -> Result<Vec<u8>> {
    let held = Handle::create(call)?;
    Ok(slice(sys::tiercel_bytes_data(held.raw()).cast(), sys::tiercel_bytes_size(held.raw())).to_vec())
}

/// C may give null for no elements.
pub(crate) unsafe fn slice<'a, T>(first: *const T, count: usize) -> &'a [T] {
    if count == 0 {
        &[]
    } else {
        std::slice::from_raw_parts(first, count)
    }
}

pub(crate) unsafe fn text(text: *const c_char) -> String {
    CStr::from_ptr(text).to_string_lossy().into_owned()
}

pub(crate) fn c_text(text: impl AsRef<[u8]>) -> Result<CString> {
    let text = text.as_ref();
    CString::new(text).map_err(|_| Error::invalid(format!("{:?} holds a zero byte", String::from_utf8_lossy(text))))
}

pub(crate) fn c_path(path: &Path) -> Result<CString> {
    c_text(path.as_os_str().as_bytes())
}

/// A `user` pointer and its finalizer.
pub(crate) fn into_user<T: Send + 'static>(value: T) -> (*mut c_void, sys::tiercel_finalizer) {
    unsafe extern "C" fn finalize<T>(user: *mut c_void) {
        contain((), || drop(Box::from_raw(user.cast::<T>())));
    }
    (Box::into_raw(Box::new(value)).cast(), Some(finalize::<T>))
}

/// Keeps a panic from unwinding into C. The panic hook has reported it.
pub(crate) fn contain<T>(after_a_panic: T, body: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body)).unwrap_or(after_a_panic)
}
