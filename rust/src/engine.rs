use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::{Arc, Once};
use std::{fmt, ptr};

use crate::buffer::WorkingMemory;
use crate::completion::{Cancellable, Completion};
use crate::context::Context;
use crate::device::Device;
use crate::error::{check, Error, Result};
use crate::ffi::{self, c_path, Handle};
use crate::options::Options;
use crate::sys;
use crate::tensor::{DType, Memory, Tensor};
use crate::worker::{finish_jobs_at_exit, unblock};

/// A run's results, by name.
pub type Outputs = HashMap<String, Tensor>;

/// The range of shapes that an input may have, and the one that was tuned for.
#[allow(missing_docs)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub min: Vec<i64>,
    pub opt: Vec<i64>,
    pub max: Vec<i64>,
}

/// One of an engine's inputs or outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorInfo {
    /// As in the model.
    pub name: String,
    /// The elements' type.
    pub dtype: DType,
    /// -1 where dynamic. `None` where even the number of axes is known only at run time.
    pub shape: Option<Vec<i64>>,
    /// An input's, where it was built with one.
    pub profile: Option<Profile>,
}

impl TensorInfo {
    unsafe fn from_c(info: &sys::tiercel_tensor_info) -> Result<Self> {
        let sizes = |first| ffi::slice(first, info.rank).to_vec();
        Ok(Self {
            name: ffi::text(info.name),
            dtype: DType::from_c(info.dtype)?,
            shape: info.has_rank.then(|| sizes(info.shape)),
            profile: (!info.min.is_null()).then(|| Profile {
                min: sizes(info.min),
                opt: sizes(info.opt),
                max: sizes(info.max),
            }),
        })
    }
}

struct Model {
    handle: Handle<sys::tiercel_engine>,
    /// The inputs and then the outputs.
    tensors: Vec<TensorInfo>,
    input_count: usize,
    device: Device,
}

/// A compiled model. Threads may share it, and its clones share the weights.
#[derive(Clone)]
pub struct Engine(Arc<Model>);

type Started = *mut *mut sys::tiercel_completion;

impl Engine {
    /// Compiles an ONNX model. Dropping the future cancels the build.
    pub async fn build(model: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = c_path(model.as_ref())?;
        Self::make(options, move |options, done| unsafe { sys::tiercel_build_file_async(path.as_ptr(), options, done) })
            .await
    }

    /// The same from the bytes of a model with no external data.
    pub async fn build_from_bytes(model: impl Into<Vec<u8>>, options: &Options) -> Result<Self> {
        let bytes: Vec<u8> = model.into();
        Self::make(options, move |options, done| unsafe {
            sys::tiercel_build_bytes_async(bytes.as_ptr().cast(), bytes.len(), options, done)
        })
        .await
    }

    /// Loads a saved engine. An engine holds code: load only those you trust.
    pub async fn load(engine: impl AsRef<Path>, options: &Options) -> Result<Self> {
        let path = c_path(engine.as_ref())?;
        Self::make(options, move |options, done| unsafe { sys::tiercel_load_file_async(path.as_ptr(), options, done) })
            .await
    }

    /// The same from what [`serialize`](Self::serialize) gave.
    pub async fn load_from_bytes(engine: impl Into<Vec<u8>>, options: &Options) -> Result<Self> {
        let bytes: Vec<u8> = engine.into();
        Self::make(options, move |options, done| unsafe {
            sys::tiercel_load_bytes_async(bytes.as_ptr().cast(), bytes.len(), options, done)
        })
        .await
    }

    /// Even starting can block, since it opens the device.
    async fn make(
        options: &Options,
        start: impl FnOnce(*const sys::tiercel_options, Started) -> *mut sys::tiercel_error + Send + 'static,
    ) -> Result<Self> {
        let options = options.clone();
        let mut work = unblock(move || {
            let options = options.to_c()?;
            Ok(Cancellable(Completion::new(unsafe { Handle::create(|done| start(options.raw(), done))? })))
        })
        .await?;
        (&mut work.0).await?;
        static FIRST: Once = Once::new();
        FIRST.call_once(finish_jobs_at_exit);
        unsafe { Self::adopt(Handle::create(|made| sys::tiercel_completion_engine(work.0.handle.raw(), made))?) }
    }

    unsafe fn adopt(handle: Handle<sys::tiercel_engine>) -> Result<Self> {
        let (mut input_count, mut output_count) = (0, 0);
        check(sys::tiercel_engine_tensor_count(handle.raw(), &mut input_count, &mut output_count))?;
        let info_at =
            |index| TensorInfo::from_c(&*ffi::get(|info| sys::tiercel_engine_tensor_info(handle.raw(), index, info))?);
        let tensors = (0..input_count + output_count).map(info_at).collect::<Result<_>>()?;
        let device = Device::from_c(ffi::get(|device| sys::tiercel_engine_device(handle.raw(), device))?);
        Ok(Self(Arc::new(Model { handle, tensors, input_count, device })))
    }

    /// In the model's order. State is in neither list.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.0.tensors[..self.0.input_count]
    }

    /// In the model's order.
    pub fn outputs(&self) -> &[TensorInfo] {
        &self.0.tensors[self.0.input_count..]
    }

    /// Where it runs.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// What a context needs of a [`WorkingMemory`], at the largest shapes.
    pub fn working_bytes(&self) -> Result<usize> {
        unsafe { ffi::get(|bytes| sys::tiercel_engine_working_bytes(self.raw(), bytes)) }
    }

    /// The ONNX model's own `metadata_props`, such as its class names.
    pub async fn metadata(&self) -> Result<BTreeMap<String, String>> {
        self.off_thread(|engine| unsafe {
            let entry_at = |position| {
                let (mut key, mut value) = (ptr::null(), ptr::null());
                check(sys::tiercel_engine_metadata(engine.raw(), position, &mut key, &mut value))?;
                Ok((ffi::text(key), ffi::text(value)))
            };
            (0..ffi::get(|count| sys::tiercel_engine_metadata_count(engine.raw(), count))?).map(entry_at).collect()
        })
        .await
    }

    /// What the model calls the axes of an input or an output, such as "batch". An axis with no name has "".
    pub async fn dimension_names(&self, tensor: &str) -> Result<Vec<String>> {
        let index = self.index_of(tensor)?;
        let rank = self.0.tensors[index].shape.as_ref().map_or(0, Vec::len);
        self.off_thread(move |engine| unsafe {
            let name_of = |axis| {
                Ok(ffi::text(ffi::get(|name| sys::tiercel_engine_dimension_name(engine.raw(), index, axis, name))?))
            };
            (0..rank).map(name_of).collect()
        })
        .await
    }

    /// Its tensors, memory and kernels as JSON.
    pub async fn describe(&self) -> Result<String> {
        let json = self
            .off_thread(|engine| unsafe { ffi::bytes(|json| sys::tiercel_engine_describe(engine.raw(), json)) })
            .await?;
        Ok(String::from_utf8_lossy(&json).into_owned())
    }

    /// Replaces the file in one step, and never an ONNX model.
    pub async fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = c_path(path.as_ref())?;
        self.off_thread(move |engine| unsafe { check(sys::tiercel_engine_save(engine.raw(), path.as_ptr())) }).await
    }

    /// The bytes that `save` writes.
    pub async fn serialize(&self) -> Result<Vec<u8>> {
        self.off_thread(|engine| unsafe { ffi::bytes(|bytes| sys::tiercel_engine_serialize(engine.raw(), bytes)) })
            .await
    }

    /// The model's initializers, which [`refit`](Self::refit) can replace.
    pub async fn weights(&self) -> Result<Vec<TensorInfo>> {
        self.off_thread(|engine| unsafe {
            let info_at =
                |at| TensorInfo::from_c(&*ffi::get(|info| sys::tiercel_engine_weight_info(engine.raw(), at, info))?);
            (0..ffi::get(|count| sys::tiercel_engine_weight_count(engine.raw(), count))?).map(info_at).collect()
        })
        .await
    }

    /// Replaces some initializers, for every context and clone, and tunes nothing. A run sees the old weights or the
    /// new, never a mixture. A failure changes nothing.
    pub async fn refit<'a>(&self, weights: impl IntoIterator<Item = (&'a str, Tensor)>) -> Result<()> {
        let named = |(name, tensor)| Ok((ffi::c_text(name)?, tensor));
        let weights: Vec<(_, Tensor)> = weights.into_iter().map(named).collect::<Result<_>>()?;
        self.off_thread(move |engine| unsafe {
            let names: Vec<_> = weights.iter().map(|(name, _)| name.as_ptr()).collect();
            let views: Vec<_> = weights.iter().map(|(_, tensor)| *tensor.0.view()).collect();
            check(sys::tiercel_engine_refit(engine.raw(), names.as_ptr(), views.as_ptr(), views.len()))
        })
        .await
    }

    /// The same with all the weights of another ONNX model that has the same structure.
    pub async fn refit_from_file(&self, model: impl AsRef<Path>) -> Result<()> {
        let path = c_path(model.as_ref())?;
        self.off_thread(move |engine| unsafe { check(sys::tiercel_engine_refit_file(engine.raw(), path.as_ptr())) })
            .await
    }

    /// The same from the bytes of a model with no external data.
    pub async fn refit_from_bytes(&self, model: impl Into<Vec<u8>>) -> Result<()> {
        let bytes: Vec<u8> = model.into();
        self.off_thread(move |engine| unsafe {
            check(sys::tiercel_engine_refit_bytes(engine.raw(), bytes.as_ptr().cast(), bytes.len()))
        })
        .await
    }

    /// One with working memory of its own.
    pub async fn create_context(&self) -> Result<Context> {
        self.off_thread(|engine| Context::new(engine, None)).await
    }

    /// One that keeps the tensors between its kernels in `memory`.
    pub async fn create_context_in(&self, memory: &WorkingMemory) -> Result<Context> {
        let memory = memory.clone();
        self.off_thread(move |engine| Context::new(engine, Some(&memory))).await
    }

    /// Its handle, for the functions in [`sys`]. It lasts as long as this or any clone.
    pub fn raw(&self) -> *const sys::tiercel_engine {
        self.0.handle.raw()
    }

    pub(crate) async fn off_thread<T: Send + 'static>(
        &self,
        body: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let engine = self.clone();
        unblock(move || body(&engine)).await
    }

    pub(crate) fn index_of(&self, name: &str) -> Result<usize> {
        position_in(&self.0.tensors, "tensor", name)
    }

    pub(crate) fn output_index_of(&self, name: &str) -> Result<usize> {
        Ok(self.0.input_count + position_in(self.outputs(), "output", name)?)
    }

    /// Puts inputs in the engine's order.
    pub(crate) fn arrange<'a>(&self, inputs: impl IntoIterator<Item = (&'a str, Tensor)>) -> Result<Vec<Tensor>> {
        let mut places = vec![None; self.0.input_count];
        for (name, tensor) in inputs {
            if places[position_in(self.inputs(), "input", name)?].replace(tensor).is_some() {
                return Err(Error::invalid(format!("input '{name}' is given twice")));
            }
        }
        let missing = |info: &TensorInfo| Error::invalid(format!("input '{}' is missing", info.name));
        places.into_iter().zip(self.inputs()).map(|(tensor, info)| tensor.ok_or_else(|| missing(info))).collect()
    }

    /// Calls a function that gives a new host tensor for each output.
    pub(crate) unsafe fn collect_outputs(
        &self,
        call: impl FnOnce(*mut *mut sys::tiercel_tensor, usize) -> *mut sys::tiercel_error,
    ) -> Result<Outputs> {
        let mut pointers = vec![ptr::null_mut(); self.outputs().len()];
        check(call(pointers.as_mut_ptr(), pointers.len()))?;
        let handles: Vec<_> = pointers.into_iter().filter_map(|pointer| Handle::adopt(pointer)).collect();
        self.outputs()
            .iter()
            .zip(handles)
            .map(|(info, handle)| Ok((info.name.clone(), Tensor(Memory::adopt(handle)?))))
            .collect()
    }
}

fn position_in(tensors: &[TensorInfo], kind: &str, name: &str) -> Result<usize> {
    tensors.iter().position(|info| info.name == name).ok_or_else(|| {
        let names: Vec<_> = tensors.iter().map(|info| &info.name).collect();
        Error::invalid(format!("the engine has no {kind} '{name}'; its {kind}s are {names:?}"))
    })
}

impl fmt::Debug for Engine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Engine(on {}: {:?} -> {:?})", self.device(), self.inputs(), self.outputs())
    }
}
