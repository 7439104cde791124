//! Asks the processor to fetch memory that will soon be needed.
//!
//! Between two tokens of a paced stream, its objects leave the cache. Fetching those of the next few
//! streams while one is served hides most of the wait for them.

use pyo3::Py;

/// The size of a line of the cache.
const LINE_BYTES: usize = 64;
/// The garbage collector's header, which lies before an object.
const HEADER_BYTES: usize = 16;

/// Where a Python object is, or was. Nothing is read through it, so it may outlive the object.
#[derive(Clone, Copy, Default)]
pub struct ObjectAddress(usize);

impl ObjectAddress {
    #[inline(always)]
    pub fn of<T>(object: &Py<T>) -> Self {
        Self(object.as_ptr().addr())
    }

    /// The address of an object, near enough, from a reference to its Rust value.
    #[inline(always)]
    pub fn near<T>(value: &T) -> Self {
        Self(std::ptr::from_ref(value).addr())
    }

    /// Fetches the object's first `lines` lines.
    #[inline(always)]
    pub fn prefetch(self, lines: usize) {
        let start = self.0.wrapping_sub(HEADER_BYTES);
        (0..lines).for_each(|line| prefetch_line(start.wrapping_add(line * LINE_BYTES)));
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn prefetch_line(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 processor has the instruction, and it faults on no address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(address)) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_address: usize) {}
