//! The sender's half of flow control.

use std::collections::VecDeque;

/// A stream may send while its offset is below the limit, so a frame of any size can pass.
#[derive(Debug)]
pub(super) struct Credit {
    offset: u64,
    limit: u64,
    /// Empty unless the offset has reached the limit.
    held: VecDeque<Vec<u8>>,
}

impl Credit {
    pub fn new(limit: Option<u64>) -> Self {
        Self { offset: 0, limit: limit.unwrap_or(u64::MAX), held: VecDeque::new() }
    }

    /// Charges for the frame at `buffer[start..]`, or moves it out to wait for a grant.
    #[inline]
    pub fn holds(&mut self, buffer: &mut Vec<u8>, start: usize) -> bool {
        let spent = self.offset >= self.limit;
        if spent {
            self.held.push_back(buffer.split_off(start));
        } else {
            self.offset += (buffer.len() - start) as u64;
        }
        spent
    }

    /// Keeps the largest limit, and moves the frames that it allows to `buffer`.
    pub fn grant(&mut self, limit: u64, buffer: &mut Vec<u8>) {
        self.limit = self.limit.max(limit);
        while self.offset < self.limit
            && let Some(frame) = self.held.pop_front()
        {
            self.offset += frame.len() as u64;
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
