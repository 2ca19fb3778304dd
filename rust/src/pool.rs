use std::sync::Arc;

use crate::completion::{Cancellable, Completion};
use crate::engine::{Engine, Outputs};
use crate::error::Result;
use crate::ffi::{self, Handle};
use crate::sys;
use crate::tensor::Tensor;
use crate::worker::Worker;

struct Shared {
    handle: Handle<sys::tiercel_pool>,
    engine: Engine,
    /// Submitting copies the inputs, and may allocate pinned memory.
    worker: Worker,
}

/// Serves any number of tasks from a few contexts and a bounded queue. Clones are the same pool.
#[derive(Clone)]
pub struct ContextPool(Arc<Shared>);

impl ContextPool {
    /// `contexts` requests run at once, and `queue_limit` more may wait with their inputs copied.
    pub async fn new(engine: &Engine, contexts: u16, queue_limit: u16) -> Result<Self> {
        let create = move |engine: &Engine| {
            let handle = unsafe {
                Handle::create(|made| {
                    sys::tiercel_pool_create(engine.raw(), contexts.into(), queue_limit.into(), made)
                })?
            };
            Ok(Self(Arc::new(Shared { handle, engine: engine.clone(), worker: Worker::default() })))
        };
        engine.off_thread(create).await
    }

    /// As [`Context::infer`](crate::Context::infer). It is pending while the queue is full, and dropping it cancels the
    /// request.
    pub async fn infer<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Tensor)>) -> Result<Outputs> {
        let inputs = Arc::new(self.0.engine.arrange(inputs)?);
        let mut request = loop {
            let (pool, inputs) = (self.0.clone(), inputs.clone());
            if let Some(request) = self.0.worker.start(move || pool.try_submit(&inputs))?.result().await? {
                break request;
            }
            let vacancy = unsafe { Handle::create(|done| sys::tiercel_pool_vacancy(self.0.handle.raw(), done))? };
            Completion::new(vacancy).await?;
        };
        (&mut request.0).await?;
        unsafe {
            self.0.engine.collect_outputs(|outputs, count| {
                sys::tiercel_completion_outputs(request.0.handle.raw(), outputs, count)
            })
        }
    }
}

impl Shared {
    fn try_submit(&self, inputs: &[Tensor]) -> Result<Option<Cancellable>> {
        let views: Vec<_> = inputs.iter().map(|tensor| *tensor.0.view()).collect();
        let done = unsafe {
            Handle::adopt(ffi::get(|done| {
                sys::tiercel_pool_try_submit(self.handle.raw(), views.as_ptr(), views.len(), done)
            })?)
        };
        Ok(done.map(|done| Cancellable(Completion::new(done))))
    }
}
