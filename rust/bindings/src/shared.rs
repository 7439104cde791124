//! The state that a router and its readers share.
//!
//! No Python code may run while the lock is held: the garbage collector could drop a reader, which
//! takes the same lock. Creating a `str` or `bytes` is safe, as neither starts the collector.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use seqlane_core::wire::FrameReader;
use seqlane_core::{Limits, Router, Time};

pub struct State {
    pub router: Router,
    pub frames: FrameReader,
}

pub struct Shared {
    state: Mutex<State>,
    origin: Instant,
}

impl Shared {
    pub fn new(limits: Limits) -> Self {
        let state = State { router: Router::new(limits), frames: FrameReader::default() };
        Self { state: Mutex::new(state), origin: Instant::now() }
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn now(&self) -> Time {
        self.origin.elapsed()
    }
}
