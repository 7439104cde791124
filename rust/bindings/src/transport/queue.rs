//! The bytes that wait for room in a pipe or a socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::sync::Arc;

use pyo3::prelude::*;

use super::borrow;
use crate::raw::{AttachedLock, HeldBytes};

/// This is `IOV_MAX` on Linux, macOS and the BSDs.
const PIECES_PER_WRITE: usize = 1024;

/// A queue of Python's `bytes` and `memoryview`s, which are written without being copied.
#[pyclass(frozen, module = "seqlane._core")]
#[derive(Default)]
pub struct WriteQueue(AttachedLock<Pieces>);

#[derive(Default)]
struct Pieces {
    /// A write shares these, as it runs outside the lock.
    waiting: VecDeque<Arc<HeldBytes>>,
    /// How much of the first piece has been written.
    offset: usize,
    unsent: usize,
    written: u64,
}

impl Pieces {
    /// Drops the first `count` bytes, if `clear` has not done so during their write.
    fn advance(&mut self, count: usize) {
        let queued = count.min(self.unsent);
        self.written += count as u64;
        self.unsent -= queued;
        self.offset += queued;
        while let Some(rest) = self.waiting.front().and_then(|p| self.offset.checked_sub(p.len())) {
            self.offset = rest;
            self.waiting.pop_front();
        }
    }
}

impl WriteQueue {
    /// How many bytes have left the queue by being written.
    pub fn written(&self) -> u64 {
        self.0.lock().written
    }
}

#[pymethods]
impl WriteQueue {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    #[getter]
    pub fn unsent(&self) -> usize {
        self.0.lock().unsent
    }

    pub fn push(&self, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let piece = HeldBytes::new(data)?;
        if !piece.is_empty() {
            let mut pieces = self.0.lock();
            pieces.unsent += piece.len();
            pieces.waiting.push_back(Arc::new(piece));
        }
        Ok(())
    }

    /// Writes as much as `file` takes. It is no error if that is nothing.
    pub fn write_to(&self, file: &Bound<'_, PyAny>) -> io::Result<()> {
        while self.unsent() > 0 {
            let (front, offset): (Vec<_>, _) = {
                let pieces = self.0.lock();
                (pieces.waiting.iter().take(PIECES_PER_WRITE).cloned().collect(), pieces.offset)
            };
            let mut slices: Vec<_> = front.iter().map(|piece| IoSlice::new(piece)).collect();
            slices.iter_mut().take(1).for_each(|first| first.advance(offset));
            // A terminal or a plain file may block, and other threads must run meanwhile.
            let py = file.py();
            let count = match borrow(file, |mut file| py.detach(|| file.write_vectored(&slices))) {
                Ok(count) => count,
                // After a signal, Python's handler must run before the write is tried again.
                Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => 0,
                Err(error) => return Err(error),
            };
            self.0.lock().advance(count);
            if count < slices.iter().map(|slice| slice.len()).sum() {
                break;
            }
        }
        Ok(())
    }

    pub fn clear(&self) {
        let mut pieces = self.0.lock();
        let emptied = Pieces { written: pieces.written, ..Pieces::default() };
        let dropped = std::mem::replace(&mut *pieces, emptied);
        drop((pieces, dropped));
    }
}
