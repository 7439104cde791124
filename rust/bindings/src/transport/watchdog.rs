//! Ends a sidecar that outlives its host, which it cannot notice while its loop is blocked.

use std::thread;

use pyo3::prelude::*;

use super::system;
use crate::asyncio::time;
use crate::raw::duplicate;

/// Kills this process, as its host would have, `seconds` after every writer has closed `pipe`. The
/// thread that waits for that is a native one, as whatever is stuck may hold the GIL.
#[pyfunction]
pub fn die_after_hang_up(pipe: i32, seconds: f64) -> PyResult<()> {
    let pipe = duplicate(pipe)?;
    thread::Builder::new().name("seqlane-watchdog".into()).spawn(move || {
        if system::wait_for_hang_up(&pipe).is_ok() {
            thread::sleep(time::seconds(seconds));
            _ = system::kill_this_process();
        }
    })?;
    Ok(())
}
