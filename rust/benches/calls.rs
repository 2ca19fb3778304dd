//! What a run costs through the safe interface, beside C's. The two take turns, so that both meet the same noise.
//! bench/calls.cpp does the same for C beside C++.
//!
//!     python examples/languages/model.py MODEL.onnx && cargo bench -- MODEL.onnx [DEVICE [RUNS]]

use std::future::Future;
use std::os::raw::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;
use std::{env, ptr, thread};

use tiercel::{block_on, sys, Completion, Context, Engine, Options, Result, Stream, Tensor};

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    NotTimed,
    Blocking,
    Callback,
}

async fn microseconds_of<T>(call: impl Future<Output = T>) -> (f64, T) {
    let start = Instant::now();
    let result = call.await;
    (start.elapsed().as_secs_f64() * 1e6, result)
}

fn median_of(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

async fn run_in_rust(context: &mut Context, stream: &Stream, ending: Ending) -> Result<Option<Completion>> {
    let done = context.enqueue(stream).await?;
    match ending {
        Ending::NotTimed => Ok(Some(done)),
        Ending::Blocking => done.wait().map(|()| None),
        Ending::Callback => done.await.map(|()| None),
    }
}

/// The callback wakes this thread, as one resumes a C++ coroutine and as a waker does.
unsafe fn run_in_c(
    context: *mut sys::tiercel_context,
    stream: usize,
    ending: Ending,
    sleeper: &'static Sleeper,
) -> *mut sys::tiercel_completion {
    unsafe extern "C" fn wake(user: *mut c_void, _failure: *const sys::tiercel_error) {
        let sleeper = &*user.cast::<Sleeper>();
        sleeper.is_woken.store(true, Ordering::Release);
        sleeper.thread.unpark();
    }
    let mut done = ptr::null_mut();
    assert!(sys::tiercel_context_enqueue_on(context, stream, &mut done).is_null());
    match ending {
        Ending::NotTimed => return done,
        Ending::Blocking => assert!(sys::tiercel_completion_wait(done).is_null()),
        Ending::Callback => {
            assert!(sys::tiercel_completion_then(done, Some(wake), sleeper as *const Sleeper as *mut c_void).is_null());
            while !sleeper.is_woken.swap(false, Ordering::Acquire) {
                thread::park();
            }
        }
    }
    sys::tiercel_completion_destroy(done);
    ptr::null_mut()
}

struct Sleeper {
    thread: thread::Thread,
    is_woken: AtomicBool,
}

async fn compare(model: &str, device: &str, runs: usize) -> Result<()> {
    let engine = Engine::build(model, &Options::new().device(device).shape("x", &[1, 4])).await?;
    let stream = Stream::new(engine.device()).await?;
    let x = stream.upload(&Tensor::new(&[1, 4], [1f32, 2., 3., 4.])?).await?;
    let mut safe = engine.create_context().await?;
    safe.bind("x", &x).await?;
    let mut raw = ptr::null_mut();
    unsafe {
        assert!(sys::tiercel_context_create(engine.raw(), ptr::null(), &mut raw).is_null());
        assert!(sys::tiercel_context_bind_address(raw, 0, x.as_raw().cast()).is_null());
    }
    let sleeper = &*Box::leak(Box::new(Sleeper { thread: thread::current(), is_woken: AtomicBool::new(false) }));

    for (title, ending) in
        [("enqueue", Ending::NotTimed), ("enqueue and wait", Ending::Blocking), ("enqueue and await", Ending::Callback)]
    {
        let (mut c_times, mut rust_times) = (Vec::new(), Vec::new());
        for _ in 0..runs {
            let (time, done) =
                microseconds_of(async { unsafe { run_in_c(raw, stream.as_raw(), ending, sleeper) } }).await;
            c_times.push(time);
            assert!(done.is_null() || unsafe { sys::tiercel_completion_wait(done) }.is_null());
            unsafe { sys::tiercel_completion_destroy(done) };

            let (time, done) = microseconds_of(run_in_rust(&mut safe, &stream, ending)).await;
            rust_times.push(time);
            done?.map_or(Ok(()), |done| done.wait())?;
        }
        let (base, through_rust) = (median_of(c_times), median_of(rust_times));
        println!("{title:<18} C {base:7.2} us   Rust {through_rust:7.2} us   more {:+.2}", through_rust - base);
    }
    unsafe { sys::tiercel_context_destroy(raw) };
    Ok(())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let model = arguments.first().expect("usage: cargo bench -- MODEL.onnx [DEVICE [RUNS]]");
    let runs = arguments.get(2).map_or(10_000, |runs| runs.parse().expect("a number of runs"));
    block_on(compare(model, arguments.get(1).map_or("auto", String::as_str), runs.max(1)))
}
