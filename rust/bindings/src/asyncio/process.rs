//! The id of this process, without a system call for each open.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;

static ID: AtomicU32 = AtomicU32::new(0);

#[inline]
pub fn id() -> u32 {
    ID.load(Relaxed)
}

pub fn follow_forks(py: Python<'_>) -> PyResult<()> {
    note_id();
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        let hook = [("after_in_child", wrap_pyfunction!(note_id, py)?)].into_py_dict(py)?;
        register.call((), Some(&hook))?;
    }
    Ok(())
}

#[pyfunction]
fn note_id() {
    ID.store(std::process::id(), Relaxed);
}
