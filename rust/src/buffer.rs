use std::fmt;
use std::sync::Arc;

use crate::device::Device;
use crate::error::{check, Result};
use crate::ffi::Handle;
use crate::sys;
use crate::tensor::{view_of, DType, Memory};
use crate::worker::unblock;

/// Dense row-major memory on a device, which runs and a [`Stream`](crate::Stream)'s copies read and write in that
/// stream's order. Clones are the same memory. It is never lent to Rust as a slice, not even on the CPU.
#[derive(Clone)]
pub struct Buffer(pub(crate) Memory);

impl Buffer {
    /// Allocates one.
    pub async fn zeros(dtype: DType, shape: &[i64], device: Device) -> Result<Self> {
        let shape = shape.to_vec();
        unblock(move || {
            let zeros = Memory::allocate(dtype, &shape, Device::Cpu)?;
            unsafe { zeros.view().data.cast::<u8>().write_bytes(0, zeros.bytes()) };
            if device == Device::Cpu {
                return Ok(Self(zeros));
            }
            let memory = Memory::allocate(dtype, &shape, device)?;
            unsafe { check(sys::tiercel_copy(memory.view(), zeros.view()))? };
            Ok(Self(memory))
        })
        .await
    }

    /// Another library's memory, such as a decoder's frame. `owner` is dropped, on any thread, when nothing needs it.
    ///
    /// # Safety
    /// `address` has that many initialised elements on that device while `owner` lives, and no Rust reference to them
    /// exists while work on them is in flight.
    pub unsafe fn from_raw(
        address: *mut u8,
        dtype: DType,
        shape: &[i64],
        device: Device,
        owner: impl Send + 'static,
    ) -> Result<Self> {
        Memory::wrap(&view_of(address, dtype, shape, device), owner).map(Self)
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// The sizes of its axes, outermost first.
    pub fn shape(&self) -> &[i64] {
        self.0.shape()
    }

    /// Where it lies.
    pub fn device(&self) -> Device {
        Device::from_c(self.0.view().device)
    }

    /// Its address on that device.
    pub fn as_raw(&self) -> *mut u8 {
        self.0.view().data.cast()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Buffer({:?} {:?} on {})", self.dtype(), self.shape(), self.device())
    }
}

/// Memory for the tensors between kernels, which contexts of any engines on its device can share. Their runs then take
/// turns, whatever their streams. Clones are the same memory.
#[derive(Clone)]
pub struct WorkingMemory(pub(crate) Arc<Handle<sys::tiercel_working_memory>>);

impl WorkingMemory {
    /// Allocates it. [`Engine::working_bytes`](crate::Engine::working_bytes) says how much an engine needs.
    pub async fn new(bytes: usize, device: Device) -> Result<Self> {
        let shape = [i64::try_from(bytes).unwrap_or(i64::MAX)];
        unblock(move || unsafe { Self::from_buffer(&Buffer(Memory::allocate(DType::Uint8, &shape, device)?)) }).await
    }

    /// Uses the memory of a buffer of any type, and keeps it alive.
    ///
    /// # Safety
    /// Nothing else writes that memory during a run, since kernels trust the indices that they have left there.
    pub unsafe fn from_buffer(buffer: &Buffer) -> Result<Self> {
        Ok(Self(Arc::new(Handle::create(|made| sys::tiercel_working_memory_create(buffer.0.view(), made))?)))
    }
}
