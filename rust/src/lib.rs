//! Compiles an ONNX model into an engine, and runs it on an NVIDIA GPU or the CPU.
//!
//! Whatever can take long is a future that works on any executor and blocks none of its threads. Any future or value
//! may be dropped at any time: work in flight keeps the memory that it touches.
//!
//! ```no_run
//! use tiercel::{Engine, Options, Precision, Tensor};
//!
//! # async fn classify(pixels: Vec<f32>) -> tiercel::Result<()> {
//! let engine = Engine::build("model.onnx", &Options::new().precision(Precision::Fp16)).await?;
//! let mut context = engine.create_context().await?;
//! let outputs = context.infer([("x", Tensor::new(&[1, 3, 224, 224], pixels)?)]).await?;
//! let scores: &[f32] = outputs["y"].as_slice()?;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod buffer;
mod completion;
mod context;
mod device;
mod engine;
mod error;
mod ffi;
mod hooks;
mod options;
mod pool;
mod stream;
#[rustfmt::skip]
pub mod sys;
mod tensor;
mod worker;

pub use buffer::{Buffer, WorkingMemory};
pub use completion::{block_on, Completion};
pub use context::Context;
pub use device::Device;
pub use engine::{Engine, Outputs, Profile, TensorInfo};
pub use error::{Error, ErrorCode, Result};
pub use hooks::{load_plugins, set_allocator, set_log_handler, Allocator, LogLevel};
pub use options::{Options, Precision};
pub use pool::ContextPool;
pub use stream::Stream;
pub use tensor::{DType, Element, Tensor};

/// The library's release, such as "0.1.0".
pub fn version() -> String {
    unsafe { ffi::text(sys::tiercel_version()) }
}
