use std::os::raw::{c_char, c_void};
use std::path::Path;
use std::sync::Arc;

use crate::error::{check, Error, Result};
use crate::ffi::{self, c_path, c_text, Handle};
use crate::sys;
use crate::tensor::Tensor;

/// How float32 models are computed on a GPU. The CPU computes in fp32 whatever is asked.
/// `Int8` and `Fp8` quantise the model on either device.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum Precision {
    Fp32 = sys::TIERCEL_FP32,
    Tf32 = sys::TIERCEL_TF32,
    Fp16 = sys::TIERCEL_FP16,
    Bf16 = sys::TIERCEL_BF16,
    Int8 = sys::TIERCEL_PRECISION_INT8,
    Fp8 = sys::TIERCEL_PRECISION_FP8,
}

type SetDims =
    unsafe extern "C" fn(*mut sys::tiercel_options, *const c_char, *const i64, usize) -> *mut sys::tiercel_error;
type Setter = dyn Fn(*mut sys::tiercel_options) -> Result<()> + Send + Sync;

/// For a build or a load, which reports any that are wrong. A load takes only the device, the threads, the cache
/// directory and the progress.
#[derive(Clone, Default)]
#[must_use]
pub struct Options(Vec<Arc<Setter>>);

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// A [`Device`](crate::Device), or "auto", "cpu", "cuda" or "cuda:1".
    pub fn device(self, device: impl ToString) -> Self {
        self.with_text(sys::tiercel_options_set_device, device.to_string())
    }

    /// For an engine on the CPU. Zero is one for each processor that the process may use.
    pub fn threads(self, threads: u16) -> Self {
        self.with(move |options| unsafe { check(sys::tiercel_options_set_threads(options, threads.into())) })
    }

    /// Where compiled kernels and tuning results are kept. An empty path keeps none.
    pub fn cache_directory(self, path: impl AsRef<Path>) -> Self {
        let path = path.as_ref().to_owned();
        self.with(move |options| unsafe {
            check(sys::tiercel_options_set_cache_directory(options, c_path(&path)?.as_ptr()))
        })
    }

    /// Called on the thread that is building, with a phase, the steps done and their total. A panic cancels the build.
    pub fn progress<F: Fn(&str, usize, usize) + Send + Sync + 'static>(self, report: F) -> Self {
        unsafe extern "C" fn call<F: Fn(&str, usize, usize)>(
            user: *mut c_void,
            phase: *const c_char,
            done: usize,
            total: usize,
        ) -> bool {
            ffi::contain(false, || {
                (*user.cast::<Arc<F>>())(&ffi::text(phase), done, total);
                true
            })
        }
        let report = Arc::new(report);
        self.with(move |options| {
            let (user, finalize) = ffi::into_user(report.clone());
            unsafe { check(sys::tiercel_options_set_progress(options, Some(call::<F>), user, finalize)) }
        })
    }

    /// The default is fp32.
    pub fn precision(self, precision: Precision) -> Self {
        self.with(move |options| unsafe { check(sys::tiercel_options_set_precision(options, precision as i32)) })
    }

    /// The range of shapes that an input may have, and the one to tune for.
    pub fn profile(self, input: &str, min: &[i64], opt: &[i64], max: &[i64]) -> Self {
        let (input, min, opt, max) = (input.to_owned(), min.to_vec(), opt.to_vec(), max.to_vec());
        self.with(move |options| {
            if opt.len() != min.len() || max.len() != min.len() {
                return Err(Error::invalid(format!("the profile for '{input}' has shapes of different ranks")));
            }
            let input = c_text(&input)?;
            unsafe {
                check(sys::tiercel_options_set_profile(
                    options,
                    input.as_ptr(),
                    min.as_ptr(),
                    opt.as_ptr(),
                    max.as_ptr(),
                    min.len(),
                ))
            }
        })
    }

    /// Fixes an input's shape.
    pub fn shape(self, input: &str, shape: &[i64]) -> Self {
        self.profile(input, shape, shape, shape)
    }

    /// By axis: promises that each dimension of an input's profile is a multiple of this.
    pub fn multiple_of(self, input: &str, steps: &[i64]) -> Self {
        self.with_dims(sys::tiercel_options_set_multiple_of, input, steps)
    }

    /// Adds a further shape to tune for. The inputs' first shapes go together, then their second ones, and so on.
    pub fn tune_for(self, input: &str, shape: &[i64]) -> Self {
        self.with_dims(sys::tiercel_options_add_tuned_shape, input, shape)
    }

    /// Room for a size that depends on data, by the name of the node that gives it, or of an output that has it.
    pub fn cap(self, name: &str, room: i64) -> Self {
        let name = name.to_owned();
        self.with(move |options| unsafe { check(sys::tiercel_options_set_cap(options, c_text(&name)?.as_ptr(), room)) })
    }

    /// Makes an output the input's value in the next run. A context keeps it, from zeros.
    pub fn state(self, input: &str, output: &str) -> Self {
        let (input, output) = (input.to_owned(), output.to_owned());
        self.with(move |options| unsafe {
            check(sys::tiercel_options_set_state(options, c_text(&input)?.as_ptr(), c_text(&output)?.as_ptr()))
        })
    }

    /// Such as "sm_90": compiles for a GPU that need not be here. The engine can be saved, but not run.
    pub fn architecture(self, name: &str) -> Self {
        self.with_text(sys::tiercel_options_set_architecture, name.to_owned())
    }

    /// For 16 and 8 bits: adds nodes that stay in fp32, as a name or a pattern with `*`.
    pub fn fp32_nodes(self, pattern: &str) -> Self {
        self.with_text(sys::tiercel_options_add_fp32_nodes, pattern.to_owned())
    }

    /// For fp16 and bf16: adds typical inputs. What would overflow on them, or lose the answer, stays in fp32.
    /// For int8 and fp8: adds a sample to quantise on.
    pub fn calibrate<'a>(self, inputs: impl IntoIterator<Item = (&'a str, Tensor)>) -> Self {
        let inputs: Vec<_> = inputs.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect();
        self.with(move |options| {
            let names = inputs.iter().map(|(name, _)| c_text(name)).collect::<Result<Vec<_>>>()?;
            let pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
            let views: Vec<_> = inputs.iter().map(|(_, tensor)| *tensor.0.view()).collect();
            unsafe {
                check(sys::tiercel_options_add_calibration(options, pointers.as_ptr(), views.as_ptr(), views.len()))
            }
        })
    }

    /// The relative error in the outputs that calibration allows.
    pub fn tolerance(self, tolerance: f64) -> Self {
        self.with(move |options| unsafe { check(sys::tiercel_options_set_tolerance(options, tolerance)) })
    }

    fn with(mut self, set: impl Fn(*mut sys::tiercel_options) -> Result<()> + Send + Sync + 'static) -> Self {
        self.0.push(Arc::new(set));
        self
    }

    fn with_dims(self, set: SetDims, input: &str, dims: &[i64]) -> Self {
        let (input, dims) = (input.to_owned(), dims.to_vec());
        self.with(move |options| unsafe { check(set(options, c_text(&input)?.as_ptr(), dims.as_ptr(), dims.len())) })
    }

    fn with_text(
        self,
        set: unsafe extern "C" fn(*mut sys::tiercel_options, *const c_char) -> *mut sys::tiercel_error,
        text: String,
    ) -> Self {
        self.with(move |options| unsafe { check(set(options, c_text(&text)?.as_ptr())) })
    }

    pub(crate) fn to_c(&self) -> Result<Handle<sys::tiercel_options>> {
        let options = unsafe { Handle::create(|made| sys::tiercel_options_create(made))? };
        self.0.iter().try_for_each(|set| set(options.raw()))?;
        Ok(options)
    }
}
