//! The core's session, and a thread that writes its frames if the event loop is blocked.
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
use seqlane_core::serve::Session;
use spin::mutex::SpinMutex;

use crate::asyncio::time::now;

/// The longest that a frame waits for a blocked loop.
const LATE_WRITE: Duration = Duration::from_millis(10);
/// The thread ends after this many checks with no stream and nothing new, so that an idle sidecar
/// sleeps.
const IDLE_LOOKS: u32 = 50;

/// Every chunk takes this lock, and the thread wants it briefly and seldom, so it is a spin lock:
/// that costs one atomic instruction, where a `Mutex` costs two.
type Lock = SpinMutex<State, spin::Yield>;

struct State {
    session: Session,
    /// The transport's own pipe, if it has one.
    pipe: Option<File>,
    has_thread: bool,
}

/// A session that the event loop shares with the writer thread.
pub struct SharedSession(Arc<Lock>);

impl SharedSession {
    /// `pipe` is written to directly while the transport is empty.
    pub fn new(session: Session, pipe: Option<File>) -> Self {
        Self(Arc::new(Lock::new(State { session, pipe, has_thread: false })))
    }

    /// Lends the session to `act`, which must run no Python code.
    #[inline(always)]
    pub fn with<T>(&self, act: impl FnOnce(&mut Session) -> T) -> T {
        act(&mut self.0.lock().session)
    }

    /// Writes what the pipe takes, and returns any rest, which the caller gives to the transport.
    pub fn write<'py>(&self, py: Python<'py>, is_congested: bool) -> Option<Bound<'py, PyBytes>> {
        let (State { session, pipe, .. }, mut rest) = (&mut *self.0.lock(), None);
        session.replies.outbox.take(now(), |frames| {
            let written = write_some(pipe.as_ref().filter(|_| !is_congested), frames);
            rest = (written < frames.len()).then(|| PyBytes::new(py, &frames[written..]));
            frames.len()
        });
        // The thread must not write ahead of the rest.
        session.replies.outbox.set_congested(is_congested || rest.is_some());
        rest
    }

    /// Whether the caller must schedule the turn's write: true once in each turn. It also starts
    /// the writer thread.
    pub fn watch_turn(&self) -> bool {
        let mut state = self.0.lock();
        if state.pipe.is_some() && !state.has_thread {
            let shared = Arc::clone(&self.0);
            let thread = thread::Builder::new().name("seqlane-writer".into());
            state.has_thread = thread.spawn(move || write_late(&shared)).is_ok();
        }
        state.session.replies.outbox.watch_turn()
    }

    /// Closes this copy of the pipe, which ends the writer thread.
    pub fn close_pipe(&self) {
        self.0.lock().pipe = None;
    }
}

/// The body of the writer thread.
fn write_late(shared: &Lock) {
    let (mut seen, mut idle_looks) = (0, 0);
    loop {
        thread::sleep(LATE_WRITE);
        let State { session, pipe, has_thread } = &mut *shared.lock();
        let outbox = &mut session.replies.outbox;
        if !outbox.is_congested() {
            outbox.take_buffered(|frames| write_some(pipe.as_ref(), frames));
        }
        let is_idle = std::mem::replace(&mut seen, outbox.total_bytes()) == seen
            && !outbox.is_watching_turn()
            && session.replies.ids_in_use() == 0;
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
