use std::fmt;

use crate::error::Result;
use crate::worker::unblock;
use crate::{ffi, sys};

/// Where memory lies and work runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    /// The host.
    Cpu,
    /// An NVIDIA GPU, by CUDA's number for it.
    Cuda(u16),
}

impl Device {
    /// The device that "auto", "cpu", "cuda" or "cuda:1" means here. One that is missing is an error.
    pub async fn find(name: &str) -> Result<Self> {
        let name = ffi::c_text(name)?;
        unblock(move || unsafe { ffi::get(|device| sys::tiercel_find_device(name.as_ptr(), device)).map(Self::from_c) })
            .await
    }

    pub(crate) fn from_c(device: sys::tiercel_device) -> Self {
        match device.kind {
            sys::TIERCEL_CPU => Self::Cpu,
            _ => Self::Cuda(device.index as u16),
        }
    }

    pub(crate) fn to_c(self) -> sys::tiercel_device {
        match self {
            Self::Cpu => sys::tiercel_device { kind: sys::TIERCEL_CPU, index: 0 },
            Self::Cuda(index) => sys::tiercel_device { kind: sys::TIERCEL_CUDA, index: index.into() },
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => write!(formatter, "cpu"),
            Self::Cuda(index) => write!(formatter, "cuda:{index}"),
        }
    }
}
