//! The frames of one connection that are not yet written, and a thread that writes them if the
//! event loop is blocked.
//!
//! Frames wait for the loop's next turn, so that they share a write. A generator may block the loop
//! for much longer, with or without the GIL, so the thread checks for frames at intervals.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use seqlane_core::serve::{self, PaceTicket};
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::asyncio::time::now;
use crate::host::extensions_from_python;
use crate::raw::duplicate;

/// The longest that a frame waits for a blocked loop.
const LATE_WRITE: Duration = Duration::from_millis(10);
/// The thread ends after this many checks with nothing new, so that an idle sidecar sleeps.
const IDLE_LOOKS: u32 = 50;

/// The outbox's lock. Every chunk takes it, and the thread wants it briefly and seldom, so it is a
/// spin lock: that costs one atomic instruction, where a `Mutex` costs two.
type Lock = SpinMutex<Shared, spin::Yield>;

/// The state that the event loop shares with the writer thread.
pub struct Shared {
    pub core: serve::Outbox,
    /// The transport's own pipe, if it has one.
    pipe: Option<File>,
    has_thread: bool,
}

/// One connection's unwritten frames.
#[pyclass(frozen, module = "seqlane._core")]
pub struct Outbox(Arc<Lock>);

impl Outbox {
    #[inline]
    pub fn lock(&self) -> SpinMutexGuard<'_, Shared> {
        self.0.lock()
    }
}

#[pymethods]
impl Outbox {
    #[classattr]
    const MAX_SHARES: u32 = serve::MAX_SHARES;

    /// Makes an outbox. `pipe` is a descriptor to write to directly while the transport is empty.
    #[new]
    fn new(max_frame_bytes: usize, pipe: Option<i32>) -> PyResult<Self> {
        let (core, pipe) = (serve::Outbox::new(max_frame_bytes), pipe.map(duplicate).transpose()?);
        Ok(Self(Arc::new(Lock::new(Shared { core, pipe, has_thread: false }))))
    }

    /// Records the `Extensions` that were agreed with a seqlane host.
    fn agree(&self, host: &Bound<'_, PyAny>) -> PyResult<()> {
        let host = extensions_from_python(host)?;
        self.lock().core.agree(host);
        Ok(())
    }

    fn pace(&self) {
        self.lock().core.pace();
    }

    fn answer(&self, frame: &[u8]) -> usize {
        self.lock().core.answer(frame, now())
    }

    /// Writes what the pipe takes, and returns any rest. The caller gives that to the transport,
    /// and then calls `set_congested`.
    fn write<'py>(&self, py: Python<'py>, congested: bool) -> Option<Bound<'py, PyBytes>> {
        let (Shared { core, pipe, .. }, mut rest) = (&mut *self.lock(), None);
        core.take(now(), |frames| {
            let written = write_some(pipe.as_ref().filter(|_| !congested), frames);
            rest = (written < frames.len()).then(|| PyBytes::new(py, &frames[written..]));
            frames.len()
        });
        core.set_congested(congested || rest.is_some());
        rest
    }

    fn set_congested(&self, congested: bool) {
        self.lock().core.set_congested(congested);
    }

    /// Whether the caller must schedule a call of `turned`: true once in each turn. It also starts
    /// the writer thread.
    fn watch_turn(&self) -> bool {
        let mut shared = self.lock();
        if shared.pipe.is_some() && !shared.has_thread {
            let outbox = Arc::clone(&self.0);
            let thread = thread::Builder::new().name("seqlane-writer".into());
            shared.has_thread = thread.spawn(move || write_late(&outbox)).is_ok();
        }
        shared.core.watch_turn()
    }

    fn turned(&self) {
        self.lock().core.turned();
    }

    fn next_ticket(&self) -> PaceTicket {
        self.lock().core.next_ticket()
    }

    fn release_delay(&self) -> Option<f64> {
        Some(self.lock().core.next_release()?.saturating_sub(now()).as_secs_f64())
    }

    /// Closes this copy of the pipe, which ends the writer thread.
    fn close(&self) {
        self.lock().pipe = None;
    }
}

/// The body of the writer thread.
fn write_late(outbox: &Lock) {
    let (mut seen, mut idle_looks) = (0, 0);
    loop {
        thread::sleep(LATE_WRITE);
        let Shared { core, pipe, has_thread } = &mut *outbox.lock();
        if !core.is_congested() {
            core.take_buffered(|frames| write_some(pipe.as_ref(), frames));
        }
        let is_idle =
            std::mem::replace(&mut seen, core.total_bytes()) == seen && !core.is_watching_turn();
        idle_looks = if is_idle { idle_looks + 1 } else { 0 };
        if idle_looks == IDLE_LOOKS || pipe.is_none() {
            return *has_thread = false;
        }
    }
}

/// Writes what the pipe takes. An error counts as 0 bytes, and the transport's own write reports
/// it.
fn write_some(pipe: Option<&File>, frames: &[u8]) -> usize {
    pipe.and_then(|mut pipe| pipe.write(frames).ok()).unwrap_or(0)
}
