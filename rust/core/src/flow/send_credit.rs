//! The sender's half of flow control for one stream.

use std::collections::VecDeque;

/// The credit that a sender has been given. It may send while its offset is below the limit, so a
/// chunk of any size can pass.
#[derive(Debug)]
pub(crate) struct SendCredit {
    offset: u64,
    limit: u64,
    /// The frames that wait for a grant, each with its cost. Empty while there is room.
    held: VecDeque<(Vec<u8>, usize)>,
}

impl SendCredit {
    /// With no `limit`, the stream is not under flow control.
    pub fn new(limit: Option<u64>) -> Self {
        Self { offset: 0, limit: limit.unwrap_or(u64::MAX), held: VecDeque::new() }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.offset < self.limit
    }

    /// Whether there would still be room after charging `cost`.
    pub fn has_room_after(&self, cost: usize) -> bool {
        self.offset + (cost as u64) < self.limit
    }

    #[inline]
    pub fn charge(&mut self, cost: usize) {
        self.offset += cost as u64;
    }

    /// Keeps a chunk's frame until there is room for it.
    pub fn hold(&mut self, frame: Vec<u8>, cost: usize) {
        self.held.push_back((frame, cost));
    }

    /// Raises the limit, unless it is higher already, and passes `send` the held frames that now
    /// fit.
    pub fn grant(&mut self, limit: u64, mut send: impl FnMut(&[u8])) {
        self.limit = self.limit.max(limit);
        while self.has_room()
            && let Some((frame, cost)) = self.held.pop_front()
        {
            self.charge(cost);
            send(&frame);
        }
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    /// Drops the held frames, and returns how many they were.
    pub fn discard(&mut self) -> u64 {
        std::mem::take(&mut self.held).len() as u64
    }
}
