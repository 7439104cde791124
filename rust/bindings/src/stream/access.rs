//! Lets one task read a stream at a time.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use pyo3::exceptions::PyRuntimeError;

use crate::SlimResult;

#[derive(Default)]
pub struct Access {
    occupied: AtomicBool,
    /// A cancelled `collect()` holds chunks, which any other read would skip.
    reserved: AtomicBool,
}

impl Access {
    /// `takes_chunks` is false for `collect()` itself, and for a read that only waits.
    #[inline]
    pub fn enter(&self, takes_chunks: bool) -> SlimResult<()> {
        let refusal = if self.occupied.swap(true, Acquire) {
            "another task is already reading this stream"
        } else if takes_chunks && self.reserved.load(Relaxed) {
            self.leave();
            "a cancelled collect() holds part of this reply; call collect() again"
        } else {
            return Ok(());
        };
        Err(PyRuntimeError::new_err(refusal).into())
    }

    #[inline]
    pub fn leave(&self) {
        self.occupied.store(false, Release);
    }

    /// Only for the task that has entered.
    pub fn reserve(&self, reserved: bool) {
        self.reserved.store(reserved, Relaxed);
    }
}
