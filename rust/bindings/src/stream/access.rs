//! Lets one task read a stream at a time.

use pyo3::exceptions::PyRuntimeError;

use crate::SlimResult;
use crate::raw::AttachedLock;

/// Who may read a stream now.
#[derive(Default)]
pub struct Access(AttachedLock<Occupancy>);

#[derive(Default)]
struct Occupancy {
    is_occupied: bool,
    /// Whether a cancelled `collect()` holds chunks, which any other read would skip.
    is_reserved: bool,
}

impl Access {
    /// Begins a read, or refuses it. `takes_chunks` is false for `collect()` itself, and for a read
    /// that only waits.
    #[inline]
    pub fn enter(&self, takes_chunks: bool) -> SlimResult<()> {
        let mut occupancy = self.0.lock();
        let refusal = if occupancy.is_occupied {
            "another task is already reading this stream"
        } else if takes_chunks && occupancy.is_reserved {
            "a cancelled collect() holds part of this reply; call collect() again"
        } else {
            occupancy.is_occupied = true;
            return Ok(());
        };
        Err(PyRuntimeError::new_err(refusal).into())
    }

    #[inline]
    pub fn leave(&self) {
        self.0.lock().is_occupied = false;
    }

    /// Keeps the stream for `collect()`, or frees it. Only the task that has entered may call this.
    pub fn reserve(&self, is_reserved: bool) {
        self.0.lock().is_reserved = is_reserved;
    }
}
