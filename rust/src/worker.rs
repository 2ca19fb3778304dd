//! Threads for the calls that can block, so that an executor's never do.

use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{channel, Sender};
use std::sync::{Arc, Mutex, Once};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use crate::error::{Error, ErrorCode, Result};
use crate::ffi::contain;

/// Opens once, and wakes the task that waits for it.
#[derive(Default)]
pub(crate) struct Latch {
    is_open: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Latch {
    pub fn open(&self) {
        self.is_open.store(true, Ordering::SeqCst);
        let waker = self.waker.lock().unwrap().take();
        if let Some(waker) = waker {
            contain((), || waker.wake());
        }
    }
}

impl Future for &Latch {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let mut waker = self.waker.lock().unwrap();
        if self.is_open.load(Ordering::SeqCst) {
            return Poll::Ready(());
        }
        *waker = Some(context.waker().clone());
        Poll::Pending
    }
}

/// A job's result. The job runs whether or not this is kept.
pub(crate) struct Task<T> {
    pub ended: Arc<Latch>,
    result: Arc<Mutex<Option<Result<T>>>>,
}

impl<T> Task<T> {
    pub async fn result(self) -> Result<T> {
        self.ended.as_ref().await;
        let result = self.result.lock().unwrap().take();
        result.expect("a job to leave its result")
    }
}

type Job = Box<dyn FnOnce() + Send>;

/// Runs jobs in order, on a thread that starts with the first and ends after the last.
#[derive(Default)]
pub(crate) struct Worker {
    jobs: Mutex<Option<Sender<Job>>>,
    unfinished: Arc<AtomicUsize>,
}

impl Worker {
    pub fn is_idle(&self) -> bool {
        self.unfinished.load(Ordering::Acquire) == 0
    }

    pub fn start<T: Send + 'static>(&self, body: impl FnOnce() -> Result<T> + Send + 'static) -> Result<Task<T>> {
        let mut jobs = self.jobs.lock().unwrap();
        let sender = match jobs.take() {
            Some(sender) => sender,
            None => start_thread()?,
        };
        let task = Task { ended: Arc::default(), result: Arc::default() };
        let (ended, result, unfinished) = (task.ended.clone(), task.result.clone(), self.unfinished.clone());
        unfinished.fetch_add(1, Ordering::AcqRel);
        let job = move || {
            let panicked = Err(Error::new(ErrorCode::Internal, "a worker panicked".into()));
            *result.lock().unwrap() = Some(contain(panicked, body));
            unfinished.fetch_sub(1, Ordering::AcqRel);
            ended.open();
        };
        JOBS.fetch_add(1, Ordering::SeqCst);
        jobs.insert(sender).send(Box::new(job)).expect("a worker's thread to outlive its sender");
        Ok(task)
    }
}

/// Runs one job on a thread of its own.
pub(crate) async fn unblock<T: Send + 'static>(body: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let task = Worker::default().start(body)?;
    task.result().await
}

fn start_thread() -> Result<Sender<Job>> {
    static FIRST: Once = Once::new();
    FIRST.call_once(finish_jobs_at_exit);
    let (sender, jobs) = channel::<Job>();
    let serve = move || {
        for job in jobs {
            job();
            JOBS.fetch_sub(1, Ordering::SeqCst);
        }
    };
    match thread::Builder::new().name("tiercel-worker".into()).spawn(serve) {
        Ok(_) => Ok(sender),
        Err(error) => Err(Error::new(ErrorCode::OutOfMemory, format!("cannot start a thread: {error}"))),
    }
}

static JOBS: AtomicUsize = AtomicUsize::new(0);

/// The job of a future that was dropped must end before the libraries' static objects do. Exit handlers run latest
/// first, so this is called again once an engine has loaded those libraries.
pub(crate) fn finish_jobs_at_exit() {
    extern "C" {
        fn atexit(handler: extern "C" fn()) -> i32;
    }
    extern "C" fn wait() {
        // Bounded, since other threads may go on starting jobs, and a job may itself be exiting.
        for _ in 0..10_000 {
            if JOBS.load(Ordering::SeqCst) == 0 {
                return;
            }
            thread::sleep(Duration::from_millis(1));
        }
    }
    unsafe { atexit(wait) };
}
