use std::sync::Arc;
use std::{fmt, mem, ptr};

use crate::device::Device;
use crate::error::{Error, ErrorCode, Result};
use crate::ffi::{self, Handle};
use crate::sys;

macro_rules! dtypes {
    ($($name:ident = $number:ident),*) => {
        /// An element type. From `Float8E4m3fn` on, an element takes one whole byte.
        #[allow(missing_docs)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(i32)]
        pub enum DType {
            $($name = sys::$number),*
        }

        impl DType {
            pub(crate) fn from_c(number: sys::tiercel_dtype) -> Result<Self> {
                match number {
                    $(sys::$number => Ok(Self::$name),)*
                    _ => Err(Error::new(ErrorCode::Unsupported, format!("this crate is too old for ONNX's type {number}"))),
                }
            }
        }
    };
}

dtypes!(
    Float32 = TIERCEL_FLOAT32,
    Uint8 = TIERCEL_UINT8,
    Int8 = TIERCEL_INT8,
    Uint16 = TIERCEL_UINT16,
    Int16 = TIERCEL_INT16,
    Int32 = TIERCEL_INT32,
    Int64 = TIERCEL_INT64,
    Bool = TIERCEL_BOOL,
    Float16 = TIERCEL_FLOAT16,
    Float64 = TIERCEL_FLOAT64,
    Uint32 = TIERCEL_UINT32,
    Uint64 = TIERCEL_UINT64,
    Bfloat16 = TIERCEL_BFLOAT16,
    Float8E4m3fn = TIERCEL_FLOAT8_E4M3FN,
    Float8E4m3fnuz = TIERCEL_FLOAT8_E4M3FNUZ,
    Float8E5m2 = TIERCEL_FLOAT8_E5M2,
    Float8E5m2fnuz = TIERCEL_FLOAT8_E5M2FNUZ,
    Uint4 = TIERCEL_UINT4,
    Int4 = TIERCEL_INT4,
    Float4E2m1fn = TIERCEL_FLOAT4_E2M1FN,
    Float8E8m0fnu = TIERCEL_FLOAT8_E8M0FNU,
    Uint2 = TIERCEL_UINT2,
    Int2 = TIERCEL_INT2,
    Float6E2m3fn = TIERCEL_FLOAT6_E2M3FN,
    Float6E3m2fn = TIERCEL_FLOAT6_E3M2FN
);

/// A Rust type for a tensor's elements.
///
/// # Safety
/// It has the size of `DTYPE`, at most that alignment, and a value for all bits. `bool` is checked when it is read.
pub unsafe trait Element: Copy + Send + Sync + 'static {
    /// The type that it stands for.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        unsafe impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(f32: Float32, f64: Float64, bool: Bool, i8: Int8, i16: Int16, i32: Int32, i64: Int64);
elements!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64);

/// One of the library's tensors, on any device. Work that touches it shares the memory.
#[derive(Clone)]
pub(crate) struct Memory {
    handle: Arc<Handle<sys::tiercel_tensor>>,
    pub dtype: DType,
}

impl Memory {
    pub fn adopt(handle: Handle<sys::tiercel_tensor>) -> Result<Self> {
        let dtype = DType::from_c(unsafe { (*sys::tiercel_tensor_view(handle.raw())).dtype })?;
        Ok(Self { handle: Arc::new(handle), dtype })
    }

    /// The elements are not initialised.
    pub fn allocate(dtype: DType, shape: &[i64], device: Device) -> Result<Self> {
        Self::adopt(unsafe {
            Handle::create(|made| {
                sys::tiercel_tensor_create(dtype as i32, shape.as_ptr(), shape.len(), device.to_c(), made)
            })?
        })
    }

    /// `owner` keeps the view's memory alive.
    pub unsafe fn wrap(view: &sys::tiercel_view, owner: impl Send + 'static) -> Result<Self> {
        let (user, finalize) = ffi::into_user(owner);
        Self::adopt(Handle::create(|made| sys::tiercel_tensor_wrap(view, user, finalize, made))?)
    }

    pub fn view(&self) -> &sys::tiercel_view {
        unsafe { &*sys::tiercel_tensor_view(self.handle.raw()) }
    }

    pub fn shape(&self) -> &[i64] {
        unsafe { ffi::slice(self.view().shape, self.view().rank) }
    }

    pub fn bytes(&self) -> usize {
        bytes_of(self.view()).expect("a tensor to have a size")
    }
}

pub(crate) fn view_of(data: *mut u8, dtype: DType, shape: &[i64], device: Device) -> sys::tiercel_view {
    sys::tiercel_view {
        data: data.cast(),
        shape: shape.as_ptr(),
        rank: shape.len(),
        dtype: dtype as i32,
        device: device.to_c(),
        read_only: false,
        owner: ptr::null(),
    }
}

fn bytes_of(view: &sys::tiercel_view) -> Result<usize> {
    unsafe { ffi::get(|bytes| sys::tiercel_view_bytes(view, bytes)) }
}

/// Dense row-major values on the host. They never change, so clones and work in flight share them.
#[derive(Clone)]
pub struct Tensor(pub(crate) Memory);

impl Tensor {
    /// Takes a `Vec` without a copy.
    pub fn new<T: Element>(shape: &[i64], values: impl Into<Vec<T>>) -> Result<Self> {
        Self::from_bits(T::DTYPE, shape, values)
    }

    /// The same for a type that Rust lacks, such as `Float16` from `u16`s or from bytes.
    pub fn from_bits<T: Element>(dtype: DType, shape: &[i64], bits: impl Into<Vec<T>>) -> Result<Self> {
        let bits: Vec<T> = bits.into();
        let mut view = view_of(bits.as_ptr() as *mut u8, dtype, shape, Device::Cpu);
        view.read_only = true;
        let (needed, given) = (bytes_of(&view)?, mem::size_of_val(bits.as_slice()));
        if needed != given {
            return Err(Error::invalid(format!("{dtype:?} {shape:?} takes {needed} bytes, but {given} were given")));
        }
        unsafe { Memory::wrap(&view, bits) }.map(Self)
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The sizes of its axes, outermost first.
    pub fn shape(&self) -> &[i64] {
        self.0.shape()
    }

    /// The elements, of whatever type.
    pub fn as_bytes(&self) -> &[u8] {
        unsafe { ffi::slice(self.0.view().data as *const u8, self.0.bytes()) }
    }

    /// The elements. A `T` that is not their type is an error.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.dtype() {
            return Err(Error::invalid(format!("the tensor holds {:?}, not {:?}", self.dtype(), T::DTYPE)));
        }
        let bytes = self.as_bytes();
        if T::DTYPE == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(Error::invalid("the tensor holds bytes other than 0 and 1; use as_bytes".into()));
        }
        match unsafe { bytes.align_to() } {
            ([], elements, []) => Ok(elements),
            _ => Err(Error::invalid("the tensor was made from bits that are not aligned; use as_bytes".into())),
        }
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Tensor({:?} {:?})", self.dtype(), self.shape())
    }
}
