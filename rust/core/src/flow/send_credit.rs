//! The sender's half of flow control.

use std::collections::VecDeque;

/// A stream may send while its offset is below the limit, so a frame of any size can pass.
#[derive(Debug)]
pub(crate) struct SendCredit {
    offset: u64,
    limit: u64,
    /// Empty unless the offset has reached the limit.
    held: VecDeque<Vec<u8>>,
}

impl SendCredit {
    pub fn new(limit: Option<u64>) -> Self {
        Self { offset: 0, limit: limit.unwrap_or(u64::MAX), held: VecDeque::new() }
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.offset < self.limit
    }

    #[inline]
    pub fn charge(&mut self, cost: usize) {
        self.offset += cost as u64;
    }

    /// Charges for the frame at `buffer[start..]`, or moves it out to wait for a grant.
    #[inline]
    pub fn holds(&mut self, buffer: &mut Vec<u8>, start: usize) -> bool {
        let spent = !self.has_room();
        if spent {
            self.held.push_back(buffer.split_off(start));
        } else {
            self.charge(buffer.len() - start);
        }
        spent
    }

    /// Keeps the largest limit, and moves the frames that it allows to `buffer`.
    pub fn grant(&mut self, limit: u64, buffer: &mut Vec<u8>) {
        self.limit = self.limit.max(limit);
        while self.has_room()
            && let Some(frame) = self.held.pop_front()
        {
            self.charge(frame.len());
            buffer.extend_from_slice(&frame);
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
