use std::future::Future;
use std::os::raw::c_void;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use crate::error::{check, Result};
use crate::ffi::{self, Handle};
use crate::sys;
use crate::worker::Latch;

/// The end of work that is queued already. Dropping it does not stop the work.
pub struct Completion {
    pub(crate) handle: Handle<sys::tiercel_completion>,
    ended: Option<Arc<Latch>>,
}

impl Completion {
    pub(crate) fn new(handle: Handle<sys::tiercel_completion>) -> Self {
        Self { handle, ended: None }
    }

    /// Whether the work has ended, or its failure. It never blocks.
    pub fn ready(&self) -> Result<bool> {
        unsafe { ffi::get(|ready| sys::tiercel_completion_ready(self.handle.raw(), ready)) }
    }

    /// Blocks this thread until the work has ended, which is noticed sooner than by `.await`. Not for an executor's.
    pub fn wait(&self) -> Result<()> {
        unsafe { check(sys::tiercel_completion_wait(self.handle.raw())) }
    }

    fn subscribe(&self) -> Result<Arc<Latch>> {
        unsafe extern "C" fn open(user: *mut c_void, _failure: *const sys::tiercel_error) {
            Arc::from_raw(user as *const Latch).open();
        }
        let ended = Arc::<Latch>::default();
        let user = Arc::into_raw(ended.clone());
        let subscribed = unsafe { check(sys::tiercel_completion_then(self.handle.raw(), Some(open), user as _)) };
        if subscribed.is_err() {
            drop(unsafe { Arc::from_raw(user) });
        }
        subscribed.map(|()| ended)
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if self.ready()? {
            return Poll::Ready(Ok(()));
        }
        if self.ended.is_none() {
            self.ended = Some(self.subscribe()?);
        }
        let mut ended = self.ended.as_deref().expect("a subscription");
        Pin::new(&mut ended).poll(context).map(|()| self.wait())
    }
}

/// A build, a load or a pool's request, which is asked to stop once nobody waits for it.
pub(crate) struct Cancellable(pub Completion);

impl Drop for Cancellable {
    fn drop(&mut self) {
        unsafe { sys::tiercel_error_destroy(sys::tiercel_completion_cancel(self.0.handle.raw())) }
    }
}

/// Runs a future on this thread, for a program that has no executor.
pub fn block_on<F: Future>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = Box::pin(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}
