//! Non-blocking ends of real pipes, driven by the event loop itself.
//!
//! asyncio's own subprocess streams would give the child sockets under uvloop, and hide its exit
//! while a grandchild holds a pipe.
//!
//! Python's file objects own the descriptors, and these classes only borrow them for a call. So
//! closing a file is enough to keep a forked process off its parent's pipe.

mod forks;
mod modes;
mod pipe;
mod queue;
mod reader;
mod shortcut;
mod system;
mod watchdog;
mod writer;

use std::fs::File;
use std::io;

use pyo3::intern;
use pyo3::prelude::*;

pub fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    forks::follow_forks(module.py())?;
    module.add_function(wrap_pyfunction!(forks::disown_in_forks, module)?)?;
    module.add_function(wrap_pyfunction!(watchdog::die_after_hang_up, module)?)?;
    module.add_class::<modes::NonBlocking>()?;
    module.add_class::<queue::WriteQueue>()?;
    module.add_class::<reader::PipeReader>()?;
    module.add_class::<shortcut::Shortcut>()?;
    module.add_class::<writer::PipeWriter>()
}

/// The descriptor of a Python file or socket, unless that is closed.
fn descriptor_of(file: &Bound<'_, PyAny>) -> Option<i32> {
    let number = file.call_method0(intern!(file.py(), "fileno")).ok()?;
    number.extract().ok().filter(|number| *number >= 0)
}

/// Runs `work` on a Python file or socket. It fails if that is closed.
fn borrow<T>(file: &Bound<'_, PyAny>, work: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    crate::raw::with_file(descriptor_of(file).ok_or(io::ErrorKind::NotConnected)?, work)
}
