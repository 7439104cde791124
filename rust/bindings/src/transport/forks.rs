//! Has a forked process let go of its parent's pipes and sockets.
//!
//! A fork shares its parent's epoll. If it closes the loop that it has inherited, uvloop removes
//! from that epoll every file that the fork still has, and the parent hears no more from them.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;

use crate::asyncio::process;

/// A weak dictionary from each owner of descriptors to the function that makes it let go.
static OWNERS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();

/// Call this while the module is imported. Python runs a fork's hooks in the order in which they
/// were registered, and a later one of the app's may close the loop.
pub fn follow_forks(py: Python<'_>) -> PyResult<()> {
    process::note_id();
    if let Some(register) = py.import("os")?.getattr_opt("register_at_fork")? {
        let hook = [("after_in_child", wrap_pyfunction!(after_fork, py)?)].into_py_dict(py)?;
        register.call((), Some(&hook))?;
    }
    Ok(())
}

/// Has each fork of this process call `disown(owner)`, for as long as `owner` lives.
#[pyfunction]
pub fn disown_in_forks(owner: Bound<'_, PyAny>, disown: Bound<'_, PyAny>) -> PyResult<()> {
    let py = owner.py();
    let owners = OWNERS.get_or_try_init(py, || {
        py.import("weakref")?.call_method0("WeakKeyDictionary").map(Bound::unbind)
    })?;
    owners.bind(py).set_item(owner, disown)
}

#[pyfunction]
fn after_fork(py: Python<'_>) -> PyResult<()> {
    process::note_id();
    let Some(owners) = OWNERS.get(py) else { return Ok(()) };
    for item in owners.bind(py).call_method0("items")?.try_iter()? {
        let (owner, disown): (Bound<'_, PyAny>, Bound<'_, PyAny>) = item?.extract()?;
        // One failure must not leave the others with their parent's files.
        if let Err(error) = disown.call1((owner,)) {
            error.write_unraisable(py, Some(&disown));
        }
    }
    // This process may put those descriptors to other uses, and then fork again.
    owners.call_method0(py, "clear").map(drop)
}
