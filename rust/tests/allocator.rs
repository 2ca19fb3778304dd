//! An allocator is the whole process's, so this test has a program to itself.

use std::alloc::{self, Layout};
use std::sync::atomic::{AtomicUsize, Ordering};

use tiercel::{block_on, set_allocator, Allocator, Buffer, DType, Device, ErrorCode, Result};

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Limited;

unsafe impl Allocator for Limited {
    fn allocate(&self, bytes: usize, alignment: usize) -> *mut u8 {
        assert!(bytes <= 1000 && alignment == 64);
        LIVE_BYTES.fetch_add(bytes, Ordering::SeqCst);
        unsafe { alloc::alloc(Layout::from_size_align(bytes, 64).unwrap()) }
    }

    unsafe fn release(&self, memory: *mut u8, bytes: usize) {
        LIVE_BYTES.fetch_sub(bytes, Ordering::SeqCst);
        alloc::dealloc(memory, Layout::from_size_align(bytes, 64).unwrap());
    }
}

#[test]
fn memory_goes_back_to_the_allocator_that_gave_it() -> Result<()> {
    set_allocator(Device::Cpu, Some(Box::new(Limited)))?;
    let buffer = block_on(Buffer::zeros(DType::Float32, &[10], Device::Cpu))?;
    let refused = block_on(Buffer::zeros(DType::Float32, &[1000], Device::Cpu));
    assert_eq!(refused.unwrap_err().code(), ErrorCode::OutOfMemory);
    set_allocator(Device::Cpu, None)?;
    assert_eq!(LIVE_BYTES.load(Ordering::SeqCst), 40);
    drop(buffer);
    assert_eq!(LIVE_BYTES.load(Ordering::SeqCst), 0);
    Ok(())
}
