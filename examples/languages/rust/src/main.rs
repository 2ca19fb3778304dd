//! Builds an engine, saves it, loads it, and runs four contexts at once, each on another number of rows.
//!
//!     cargo run -- MODEL.onnx MODEL.engine

use std::{env, process};

use tiercel::{Engine, Options, Stream, Tensor};

const CONTEXTS: i64 = 4;
const COLUMNS: i64 = 4;

async fn run(model: &str, path: &str) -> tiercel::Result<()> {
    let options = Options::new().profile("x", &[1, COLUMNS], &[2, COLUMNS], &[CONTEXTS, COLUMNS]);
    Engine::build(model, &options).await?.save(path).await?;

    let engine = Engine::load(path, &Options::new()).await?;
    let mut runs = Vec::new();
    for rows in 1..=CONTEXTS {
        let x = Tensor::new(&[rows, COLUMNS], (0..rows * COLUMNS).map(|value| value as f32).collect::<Vec<_>>())?;
        let stream = Stream::new(engine.device()).await?;
        let mut context = engine.create_context().await?;
        context.bind("x", &stream.upload(&x).await?).await?;
        runs.push((context.enqueue(&stream).await?, context, stream));
    }
    for (done, mut context, stream) in runs {
        done.await?;
        let y = stream.read(&context.output("y").await?).await?;
        let values: Vec<_> = y.as_slice::<f32>()?.iter().map(f32::to_string).collect();
        println!("y: {}", values.join(" "));
    }
    Ok(())
}

fn main() {
    let arguments: Vec<_> = env::args().skip(1).collect();
    if arguments.len() != 2 {
        eprintln!("usage: example_rust MODEL.onnx MODEL.engine");
        process::exit(2);
    }
    // Any executor will do, such as Tokio's.
    if let Err(error) = tiercel::block_on(run(&arguments[0], &arguments[1])) {
        eprintln!("{error}");
        process::exit(1);
    }
}
