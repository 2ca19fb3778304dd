//! The crate does what docs/rust.md says. The models are written here in protobuf, so that `cargo test` needs nothing
//! but the library. TIERCEL_TEST_DEVICE names another device than the CPU.

mod models;

use std::future::Future;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{mpsc, Arc, Mutex};
use std::task::{self, Wake, Waker};
use std::time::Duration;
use std::{env, fs, mem, process, thread};

use models::{lookup, running_sum, scale, square};
use tiercel::*;

fn options() -> Options {
    Options::new().device(env::var("TIERCEL_TEST_DEVICE").unwrap_or_else(|_| "cpu".into()))
}

async fn build(model: Vec<u8>) -> Result<Engine> {
    Engine::build_from_bytes(model, &options()).await
}

fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::new(&[values.len() as i64], values).unwrap()
}

/// Polls once, and says whether the future is still pending.
fn start<F: Future>(future: Pin<&mut F>) -> bool {
    struct Nobody;
    impl Wake for Nobody {
        fn wake(self: Arc<Self>) {}
    }
    future.poll(&mut task::Context::from_waker(&Waker::from(Arc::new(Nobody)))).is_pending()
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, code: ErrorCode, words: &str) {
    let error = result.err().expect("a failure");
    assert!(error.code() == code && error.to_string().contains(words), "{error:?}");
}

#[test]
fn values_and_futures_cross_threads() {
    fn shared<T: Send + Sync>() {}
    fn sent(_: impl Send) {}
    shared::<(Engine, Buffer, Tensor, Stream, ContextPool, WorkingMemory, Options, Completion, Error)>();
    sent(async {
        let engine = Engine::load("", &Options::new()).await?;
        let (mut context, stream) = (engine.create_context().await?, Stream::new(engine.device()).await?);
        context.bind("x", &stream.upload(&vector(&[1f32])).await?).await?;
        context.run(&stream).await?;
        stream.read(&context.output("y").await?).await?;
        context.infer([("x", vector(&[1f32]))]).await?;
        ContextPool::new(&engine, 1, 1).await?.infer([("x", vector(&[1f32]))]).await
    });
}

#[test]
fn an_engine_is_refitted() -> Result<()> {
    block_on(async {
        let engine = build(scale(2.)).await?;
        let mut context = engine.create_context().await?;
        assert_eq!(engine.weights().await?[0].name, "factor");
        engine.refit([("factor", vector(&[3f32]))]).await?;
        assert_eq!(context.infer([("x", vector(&[2f32]))]).await?["y"].as_slice::<f32>()?, [6.]);
        engine.refit_from_bytes(scale(5.)).await?;
        assert_fails(engine.refit_from_bytes(square()).await, ErrorCode::InvalidArgument, "structure");
        assert_fails(engine.refit_from_file("missing.onnx").await, ErrorCode::Io, "missing.onnx");
        assert_eq!(context.infer([("x", vector(&[2f32]))]).await?["y"].as_slice::<f32>()?, [10.]);
        Ok(())
    })
}

#[test]
fn an_engine_is_described_saved_and_loaded() -> Result<()> {
    block_on(async {
        let built = Engine::build_from_bytes(square(), &options().profile("x", &[1], &[2], &[8])).await?;
        let path = env::temp_dir().join(format!("tiercel-{}.engine", process::id()));
        built.save(&path).await?;
        let from_file = Engine::load(&path, &options()).await?;
        fs::remove_file(path).unwrap();
        for engine in [from_file, Engine::load_from_bytes(built.serialize().await?, &options()).await?] {
            let input = &engine.inputs()[0];
            assert_eq!((input.name.as_str(), input.dtype, &input.shape), ("x", DType::Float32, &Some(vec![-1])));
            assert_eq!(input.profile, Some(Profile { min: vec![1], opt: vec![2], max: vec![8] }));
            assert_eq!(engine.dimension_names("y").await?, ["length"]);
            assert_eq!(engine.metadata().await?["purpose"], "a test");
            let outputs = engine.create_context().await?.infer([("x", vector(&[2f32, -3.]))]).await?;
            assert_eq!(outputs["y"].as_slice::<f32>()?, [4., 9.]);
        }
        Ok(())
    })
}

#[test]
fn mistakes_are_errors() -> Result<()> {
    use ErrorCode::*;
    block_on(async {
        assert_fails(build(b"no model".to_vec()).await, InvalidModel, "");
        assert_fails(Engine::load("missing.engine", &options()).await, Io, "missing.engine");
        assert_fails(Engine::load("a\0b", &options()).await, InvalidArgument, "zero byte");
        assert_fails(Engine::load("", &options().precision(Precision::Fp16)).await, InvalidArgument, "for building");
        assert_fails(Engine::build("", &options().profile("x", &[1], &[], &[1])).await, InvalidArgument, "ranks");
        assert_fails(Engine::build_from_bytes(square(), &options().cap("y", 8)).await, InvalidArgument, "caps names");
        assert_fails(Tensor::new(&[3], [1f32]), InvalidArgument, "12 bytes");
        assert_fails(Tensor::new(&[-1], [1f32]), InvalidArgument, "negative");
        assert_fails(vector(&[1f32]).as_slice::<i32>(), InvalidArgument, "Float32");
        assert_fails(Tensor::from_bits(DType::Bool, &[1], [2u8])?.as_slice::<bool>(), InvalidArgument, "0 and 1");

        let mut context = build(square()).await?.create_context().await?;
        assert_fails(context.infer([]).await, InvalidArgument, "'x' is missing");
        assert_fails(context.infer([("z", vector(&[1f32]))]).await, InvalidArgument, "no input 'z'");
        assert_fails(context.infer([("x", vector(&[1i32]))]).await, InvalidArgument, "float32");
        let stream = Stream::new(context.engine().device()).await?;
        assert_fails(context.run(&stream).await, InvalidArgument, "not bound");
        Ok(())
    })
}

#[test]
fn a_fault_fails_its_own_run() -> Result<()> {
    block_on(async {
        let engine = build(lookup()).await?;
        let (mut context, stream) = (engine.create_context().await?, Stream::new(engine.device()).await?);
        let indices = stream.upload(&vector(&[5i64])).await?;
        context.bind("table", &stream.upload(&vector(&[7f32, 8.])).await?).await?;
        context.bind("indices", &indices).await?;
        assert_fails(context.run(&stream).await, ErrorCode::InvalidArgument, "index");
        stream.write(&indices, &vector(&[1i64])).await?;
        context.run(&stream).await?;
        assert_eq!(stream.read(&context.output("y").await?).await?.as_slice::<f32>()?, [8.]);
        Ok(())
    })
}

#[test]
fn a_steady_run_is_queued_at_the_first_poll() -> Result<()> {
    block_on(async {
        let engine = build(square()).await?;
        let (mut context, stream) = (engine.create_context().await?, Stream::new(engine.device()).await?);
        context.bind("x", &stream.upload(&vector(&[3f32, 4.])).await?).await?;
        let y = Buffer::zeros(DType::Float32, &context.shape("y").await?, engine.device()).await?;
        assert_eq!(stream.read(&y).await?.as_slice::<f32>()?, [0., 0.]);
        context.bind("y", &y).await?;
        context.run(&stream).await?;
        assert!(!start(Box::pin(context.enqueue(&stream)).as_mut()));
        assert_eq!(stream.read(&y).await?.as_slice::<f32>()?, [9., 16.]);
        Ok(())
    })
}

#[test]
fn dropped_and_forgotten_futures_keep_their_order_and_their_memory() -> Result<()> {
    block_on(async {
        let engine = build(square()).await?;
        let stream = Stream::new(engine.device()).await?;
        for round in 0..20 {
            let (mut context, value) = (engine.create_context().await?, round as f32);
            let x = Buffer::zeros(DType::Float32, &[1 << 18], engine.device()).await?;
            let y = Buffer::zeros(DType::Float32, &[1 << 18], engine.device()).await?;
            start(Box::pin(context.infer([("x", vector(&vec![1f32; 1 << 18]))])).as_mut());
            context.bind("x", &x).await?;
            context.bind("y", &y).await?;
            start(Box::pin(stream.write(&x, &vector(&vec![value; 1 << 18]))).as_mut());
            let mut run = Box::pin(context.run(&stream));
            start(run.as_mut());
            if round == 0 {
                mem::forget(run);
            } else {
                drop(run);
            }
            drop((x, context));
            assert!(stream.read(&y).await?.as_slice::<f32>()?.iter().all(|&square| square == value * value));
        }
        Ok(())
    })
}

#[test]
fn a_build_leaves_the_executor_free_and_stops_when_it_is_dropped() {
    let ((report, reports), (resume, resumed)) = (mpsc::channel(), mpsc::channel::<()>());
    let channels = Mutex::new((report, resumed));
    let options = options().progress(move |_, _, _| {
        let (report, resumed) = &*channels.lock().unwrap();
        report.send(()).unwrap();
        resumed.recv().ok();
    });
    let mut building = Box::pin(async move { Engine::build_from_bytes(square(), &options).await });
    assert!(start(building.as_mut()));
    reports.recv().unwrap();
    // The build is held in its first report. Polling gets the future as far as waiting for it.
    for _ in 0..50 {
        assert!(start(building.as_mut()));
        thread::sleep(Duration::from_millis(10));
    }
    drop((building, resume));
    assert_eq!(reports.iter().count(), 0);
}

#[test]
fn a_panic_in_a_callback_cancels_the_build() {
    let options = options().progress(|_, _, _| panic!("on purpose"));
    assert_fails(block_on(Engine::build_from_bytes(square(), &options)), ErrorCode::Cancelled, "progress");
}

#[test]
fn a_pool_serves_more_tasks_than_its_queue_holds() -> Result<()> {
    let pool = block_on(async { ContextPool::new(&build(square()).await?, 2, 1).await })?;
    let serve = |caller: usize| {
        let pool = pool.clone();
        thread::spawn(move || {
            for length in 1..20 {
                let outputs = block_on(pool.infer([("x", vector(&vec![caller as f32; length]))])).unwrap();
                assert_eq!(outputs["y"].as_slice::<f32>().unwrap(), vec![(caller * caller) as f32; length]);
            }
        })
    };
    (0..8).map(serve).collect::<Vec<_>>().into_iter().for_each(|caller| caller.join().unwrap());
    Ok(())
}

#[test]
fn contexts_keep_their_own_state_in_shared_working_memory() -> Result<()> {
    block_on(async {
        let engine = Engine::build_from_bytes(
            running_sum(),
            &options().shape("x", &[1]).shape("total", &[1]).state("total", "next"),
        )
        .await?;
        let too_small = WorkingMemory::new(engine.working_bytes()? - 1, engine.device()).await?;
        assert_fails(engine.create_context_in(&too_small).await, ErrorCode::InvalidArgument, "working memory");
        let memory = WorkingMemory::new(engine.working_bytes()?, engine.device()).await?;
        let mut contexts = [engine.create_context_in(&memory).await?, engine.create_context_in(&memory).await?];
        drop(memory);
        for step in [1f32, 2.] {
            for (context, scale) in contexts.iter_mut().zip([1., 10.]) {
                context.infer([("x", vector(&[step * scale]))]).await?;
            }
        }
        let stream = Stream::new(engine.device()).await?;
        contexts[0].reset().await?;
        for (mut context, total) in contexts.into_iter().zip([0f32, 30.]) {
            let state = context.state("total").await?;
            drop(context);
            assert_eq!(stream.read(&state).await?.as_slice::<f32>()?, [total]);
        }
        Ok(())
    })
}

#[test]
fn warnings_go_to_the_handler() -> Result<()> {
    static WARNINGS: AtomicUsize = AtomicUsize::new(0);
    set_log_handler(|level, message| {
        WARNINGS
            .fetch_add((level == LogLevel::Warning && message.contains("computes in fp32")).into(), Ordering::SeqCst);
    })?;
    block_on(Engine::build_from_bytes(square(), &Options::new().device(Device::Cpu).precision(Precision::Fp16)))?;
    assert_eq!(WARNINGS.load(Ordering::SeqCst), 1);
    Ok(())
}
