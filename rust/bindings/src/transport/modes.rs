//! Makes a sidecar's stdin and stdout non-blocking for a while. Other processes may share those
//! files, and with them their modes.

use std::fs::File;

use pyo3::prelude::*;

use super::{borrow, system};
use crate::asyncio::process;
use crate::raw::AttachedLock;

/// Keeps pipes and sockets non-blocking until `restore`, even if they are closed first.
///
/// A terminal is left alone: stderr and the shell share its mode, and a killed process could not
/// restore it.
#[pyclass(frozen, module = "seqlane._core")]
pub struct NonBlocking {
    /// A duplicate of each file that was blocking.
    changed: AttachedLock<Vec<File>>,
    process: u32,
}

#[pymethods]
impl NonBlocking {
    #[new]
    fn new(files: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        let mut changed = Vec::new();
        for file in &files {
            if borrow(file, system::is_blocking_pipe_or_socket)? {
                let duplicate = borrow(file, File::try_clone)?;
                system::set_blocking(&duplicate, false)?;
                changed.push(duplicate);
            }
        }
        Ok(Self { changed: AttachedLock::new(changed), process: process::id() })
    }

    fn restore(&self) -> PyResult<()> {
        let changed = std::mem::take(&mut *self.changed.lock());
        // A fork that exits must not make its parent's writes block.
        if self.process == process::id() {
            changed.iter().try_for_each(|file| system::set_blocking(file, true))?;
        }
        Ok(())
    }
}
