use std::ptr;
use std::sync::Arc;

use crate::buffer::{Buffer, WorkingMemory};
use crate::completion::Completion;
use crate::engine::{Engine, Outputs};
use crate::error::{check, Error, Result};
use crate::ffi::{self, Handle};
use crate::stream::Stream;
use crate::sys;
use crate::tensor::{Memory, Tensor};
use crate::worker::{Latch, Task, Worker};

type Raw = *mut sys::tiercel_context;

/// The working memory for running an engine. Its runs happen in the order of the calls, whatever their streams, and
/// finish even if it, their futures or their buffers are dropped.
pub struct Context {
    handle: Arc<Handle<sys::tiercel_context>>,
    engine: Engine,
    worker: Worker,
    /// Set while a worker may be using the handle. It outlasts a future that is dropped, so the next call waits.
    lent: Option<Arc<Latch>>,
}

impl Context {
    pub(crate) fn new(engine: &Engine, memory: Option<&WorkingMemory>) -> Result<Self> {
        let memory = memory.map_or(ptr::null_mut(), |memory| memory.0.raw());
        let handle = unsafe { Handle::create(|made| sys::tiercel_context_create(engine.raw(), memory, made))? };
        Ok(Self { handle: Arc::new(handle), engine: engine.clone(), worker: Worker::default(), lent: None })
    }

    /// What it runs.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Runs on tensors of the host, and gives new ones. It neither uses nor changes what is bound.
    pub async fn infer<'a>(&mut self, inputs: impl IntoIterator<Item = (&'a str, Tensor)>) -> Result<Outputs> {
        let (inputs, engine) = (self.engine.arrange(inputs)?, self.engine.clone());
        self.off_thread(move |context| unsafe {
            let views: Vec<_> = inputs.iter().map(|tensor| *tensor.0.view()).collect();
            engine.collect_outputs(|outputs, count| {
                sys::tiercel_context_infer(context, views.as_ptr(), views.len(), outputs, count)
            })
        })
        .await
    }

    /// Makes later runs read an input from, or write an output to, a buffer on the engine's device, which is kept.
    pub async fn bind(&mut self, tensor: &str, buffer: &Buffer) -> Result<()> {
        let index = self.engine.index_of(tensor)?;
        self.reclaim().await;
        unsafe { check(sys::tiercel_context_bind(self.handle.raw(), index, buffer.0.view())) }
    }

    /// The shape of an input or output, given the inputs that are bound. A size that depends on data is -1 until a run
    /// is queued, and after that this waits for it.
    pub async fn shape(&mut self, tensor: &str) -> Result<Vec<i64>> {
        let index = self.engine.index_of(tensor)?;
        self.off_thread(move |context| {
            let (mut shape, mut rank) = (vec![0; 1024], 0);
            unsafe { check(sys::tiercel_context_shape(context, index, shape.as_mut_ptr(), shape.len(), &mut rank))? };
            Ok(shape[..rank].to_vec())
        })
        .await
    }

    /// Runs on what is bound, and ends when the run has.
    pub async fn run(&mut self, stream: &Stream) -> Result<()> {
        self.enqueue(stream).await?.await
    }

    /// Ends once the run is queued. With the bindings of the last run, and no size that depends on data, that is at the
    /// first poll and involves no other thread.
    pub async fn enqueue(&mut self, stream: &Stream) -> Result<Completion> {
        if stream.device() != self.engine.device() {
            let (wrong, right) = (stream.device(), self.engine.device());
            return Err(Error::invalid(format!("the stream is on {wrong}, but the engine is on {right}")));
        }
        self.reclaim().await;
        if stream.0.worker.is_idle() {
            let done = unsafe {
                Handle::adopt(ffi::get(|done| {
                    sys::tiercel_context_try_enqueue_on(self.handle.raw(), stream.0.number, done)
                })?)
            };
            if let Some(done) = done {
                return Ok(Completion::new(done));
            }
        }
        let (handle, queue) = (self.handle.clone(), stream.0.clone());
        let task = stream.0.worker.start(move || unsafe {
            Handle::create(|done| sys::tiercel_context_enqueue_on(handle.raw(), queue.number, done))
        })?;
        self.lend_to(task).await.map(Completion::new)
    }

    /// Waits for the latest queued run and gives an output with its real shape. The next run overwrites it.
    pub async fn output(&mut self, name: &str) -> Result<Buffer> {
        let index = self.engine.output_index_of(name)?;
        self.off_thread(move |context| {
            Memory::adopt(unsafe { Handle::create(|made| sys::tiercel_context_output(context, index, made))? })
                .map(Buffer)
        })
        .await
    }

    /// Waits for the runs so far, and gives the memory from which the next one reads a state.
    pub async fn state(&mut self, input: &str) -> Result<Buffer> {
        let input = ffi::c_text(input)?;
        self.off_thread(move |context| {
            Memory::adopt(unsafe { Handle::create(|made| sys::tiercel_context_state(context, input.as_ptr(), made))? })
                .map(Buffer)
        })
        .await
    }

    /// Waits for the runs so far, and sets every state to zeros.
    pub async fn reset(&mut self) -> Result<()> {
        self.off_thread(|context| unsafe { check(sys::tiercel_context_reset(context)) }).await
    }

    async fn reclaim(&mut self) {
        if let Some(lent) = &self.lent {
            lent.as_ref().await;
            self.lent = None;
        }
    }

    async fn lend_to<T>(&mut self, task: Task<T>) -> Result<T> {
        self.lent = Some(task.ended.clone());
        let result = task.result().await;
        self.lent = None;
        result
    }

    async fn off_thread<T: Send + 'static>(
        &mut self,
        body: impl FnOnce(Raw) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.reclaim().await;
        let handle = self.handle.clone();
        let task = self.worker.start(move || body(handle.raw()))?;
        self.lend_to(task).await
    }
}
