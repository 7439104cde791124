//! The state behind a loop's one timer: its clock, and the objects that wait for a tick.

use std::collections::BTreeMap;

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::{Clock, LoopTime};

/// A loop's clock, and the objects that have asked for a tick. Each object is identified by its
/// address, and has one deadline at most.
#[derive(Default)]
pub struct Alarm {
    pub clock: Clock,
    /// The loop's handle for the next tick.
    pub timer: Option<Py<PyAny>>,
    queue: BTreeMap<(LoopTime, usize), Py<PyAny>>,
    deadlines: HashMap<usize, LoopTime>,
}

impl Alarm {
    /// Asks for `timed` to be ticked by `deadline`. If it has an earlier deadline, that one stays.
    #[inline]
    pub fn add(&mut self, timed: &Bound<'_, PyAny>, deadline: LoopTime) {
        let address = timed.as_ptr() as usize;
        if self.deadlines.get(&address).is_none_or(|earlier| deadline < *earlier) {
            let timed = self.remove(timed).unwrap_or_else(|| timed.clone().unbind());
            self.deadlines.insert(address, deadline);
            self.queue.insert((deadline, address), timed);
        }
    }

    pub fn remove(&mut self, timed: &Bound<'_, PyAny>) -> Option<Py<PyAny>> {
        let address = timed.as_ptr() as usize;
        self.queue.remove(&(self.deadlines.remove(&address)?, address))
    }

    pub fn next_deadline(&self) -> Option<LoopTime> {
        self.queue.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    pub fn take_due(&mut self, now: LoopTime) -> Vec<Py<PyAny>> {
        let mut due = Vec::new();
        while let Some(entry) = self.queue.first_entry().filter(|entry| entry.key().0 <= now) {
            self.deadlines.remove(&entry.key().1);
            due.push(entry.remove());
        }
        due
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.queue.values().chain(&self.timer).try_for_each(|object| visit.call(object))
    }
}
