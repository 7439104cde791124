//! The state that a table and its readers share, and the way that its events leave the lock.
//!
//! No Python code may run while the lock is held: the garbage collector could drop a reader, which
//! takes the same lock. Creating a `str` or `bytes` is safe, as neither starts the collector.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::fast::RandomState;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::wire::FrameReader;
use seqlane_core::{Event, Key, Limits, Router, SenderState};

use crate::time::now;
use crate::waiter::Waiter;

/// The kinds of [`Notice`]. The first three are a finish, by what is known of the sender.
pub const SENDER_DONE: u8 = 0;
pub const SENDER_RUNNING: u8 = 1;
pub const SENDER_UNKNOWN: u8 = 2;
pub const CREDIT: u8 = 3;
pub const STRAY_END: u8 = 4;

/// An event that Python has to act on.
#[derive(IntoPyObject)]
pub enum Notice {
    /// The kind, the stream, and for [`CREDIT`] its new limit.
    Stream(u8, Key, u64),
    /// [`STRAY_END`], no stream, and the id.
    StrayEnd(u8, Option<Key>, String),
}

/// `None` saves making an empty list.
pub type Notices = Option<Vec<Notice>>;

pub struct State {
    pub router: Router,
    pub frames: FrameReader,
    pub waiters: HashMap<Key, Py<Waiter>, RandomState>,
}

pub struct Shared(Mutex<State>);

impl Shared {
    pub fn new(limits: Limits) -> Self {
        let (frames, waiters) = Default::default();
        Self(Mutex::new(State { router: Router::new(limits), frames, waiters }))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `change` under the lock. Then wakes the readers that it made readable, and returns
    /// its other events.
    #[inline(always)]
    pub fn update<T>(
        &self,
        py: Python<'_>,
        change: impl FnOnce(&mut State) -> T,
    ) -> PyResult<(T, Notices)> {
        let mut state = self.lock();
        let result = change(&mut state);
        Ok((result, if state.router.has_events() { release(py, state)? } else { None }))
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        let Ok(state) = self.0.try_lock() else { return Ok(()) };
        state.waiters.values().try_for_each(|waiter| visit.call(waiter))
    }
}

fn release(py: Python<'_>, mut state: MutexGuard<'_, State>) -> PyResult<Notices> {
    let State { router, waiters, .. } = &mut *state;
    let (mut readable, mut notices, mut due) = (Vec::new(), Vec::new(), Vec::new());
    while router.has_events() {
        for event in router.take_events() {
            match event {
                Event::Readable(key) => readable.extend(waiters.get(&key).map(|w| w.clone_ref(py))),
                Event::Finished(key, sender) => notices.push(Notice::Stream(kind(sender), key, 0)),
                Event::CreditDue(key) => due.push(key),
                Event::StrayEnd(id) => {
                    notices.push(Notice::StrayEnd(STRAY_END, None, seqlane_core::repair(&id)));
                }
            }
        }
        for key in due.drain(..) {
            notices
                .extend(router.grant(key, now()).map(|limit| Notice::Stream(CREDIT, key, limit)));
        }
    }
    drop(state);
    readable.iter().try_for_each(|waiter| waiter.get().wake(py))?;
    Ok((!notices.is_empty()).then_some(notices))
}

fn kind(sender: SenderState) -> u8 {
    match sender {
        SenderState::Done => SENDER_DONE,
        SenderState::Running => SENDER_RUNNING,
        SenderState::Unknown => SENDER_UNKNOWN,
    }
}
