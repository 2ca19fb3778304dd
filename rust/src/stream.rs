use std::sync::Arc;

use crate::buffer::Buffer;
use crate::completion::Completion;
use crate::device::Device;
use crate::error::Result;
use crate::ffi::{self, Handle};
use crate::sys;
use crate::tensor::{Memory, Tensor};
use crate::worker::{unblock, Worker};

pub(crate) struct Queue {
    handle: Handle<sys::tiercel_stream>,
    pub number: usize,
    pub device: Device,
    /// All that may block goes through it, so that the work of a future that was dropped keeps its place in the order.
    pub worker: Worker,
}

/// A queue of work that runs in order: a CUDA stream on a GPU, a thread on the CPU. Clones are the same queue.
///
/// Work takes its place when its future is first polled, and keeps it even if the future is dropped.
#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Queue>);

impl Stream {
    /// A new one.
    pub async fn new(device: Device) -> Result<Self> {
        unblock(move || unsafe {
            Self::adopt(Handle::create(|made| sys::tiercel_stream_create(device.to_c(), made))?, device)
        })
        .await
    }

    /// Another library's `cudaStream_t`.
    ///
    /// # Safety
    /// It is a stream of that device, and outlives this, its clones and the work on them.
    pub unsafe fn from_raw(device: Device, handle: usize) -> Result<Self> {
        Self::adopt(Handle::create(|made| sys::tiercel_stream_wrap(device.to_c(), handle, made))?, device)
    }

    fn adopt(handle: Handle<sys::tiercel_stream>, device: Device) -> Result<Self> {
        let number = unsafe { ffi::get(|number| sys::tiercel_stream_get_handle(handle.raw(), number))? };
        Ok(Self(Arc::new(Queue { handle, number, device, worker: Worker::default() })))
    }

    /// On a GPU, its `cudaStream_t`.
    pub fn as_raw(&self) -> usize {
        self.0.number
    }

    /// Where its work runs.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// Copies a tensor into a new buffer on this stream's device.
    pub async fn upload(&self, tensor: &Tensor) -> Result<Buffer> {
        self.copy_to_new(&tensor.0, self.device()).await.map(Buffer)
    }

    /// Copies a tensor into a buffer of its type and shape.
    pub async fn write(&self, to: &Buffer, from: &Tensor) -> Result<()> {
        self.copy_into(&to.0, &from.0).await
    }

    /// Copies a buffer into a new tensor.
    pub async fn read(&self, buffer: &Buffer) -> Result<Tensor> {
        self.copy_to_new(&buffer.0, Device::Cpu).await.map(Tensor)
    }

    /// Copies between buffers of one type and shape.
    pub async fn copy(&self, to: &Buffer, from: &Buffer) -> Result<()> {
        self.copy_into(&to.0, &from.0).await
    }

    /// Ends when all that is queued now has, and fails if any of that failed.
    pub async fn synchronize(&self) -> Result<()> {
        let queue = self.0.clone();
        let record = move || unsafe { Handle::create(|event| sys::tiercel_stream_record(queue.handle.raw(), event)) };
        Completion::new(self.0.worker.start(record)?.result().await?).await
    }

    async fn copy_into(&self, to: &Memory, from: &Memory) -> Result<()> {
        let (queue, to, from) = (self.0.clone(), to.clone(), from.clone());
        self.0.worker.start(move || queue.copy(&to, &from))?.result().await?.await
    }

    async fn copy_to_new(&self, from: &Memory, device: Device) -> Result<Memory> {
        let (queue, from) = (self.0.clone(), from.clone());
        let copy = move || {
            let to = Memory::allocate(from.dtype, from.shape(), device)?;
            Ok((queue.copy(&to, &from)?, to))
        };
        let (done, to) = self.0.worker.start(copy)?.result().await?;
        done.await.map(|()| to)
    }
}

impl Queue {
    fn copy(&self, to: &Memory, from: &Memory) -> Result<Completion> {
        unsafe { Handle::create(|done| sys::tiercel_stream_copy(self.handle.raw(), to.view(), from.view(), done)) }
            .map(Completion::new)
    }
}
