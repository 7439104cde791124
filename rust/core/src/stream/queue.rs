//! The reader's side of a stream: released chunks, and the ways to take them.

use crate::stream::chunk::{Chunk, Kind};
use crate::stream::collected::Collected;
use crate::stream::ring::Ring;
use crate::stream::slab::Spares;

/// The most pops in one call, so that no call holds up the loop.
const MAX_POPS: usize = 512;
const GATHER_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(crate) struct Queue {
    ring: Ring,
    /// What has been gathered so far.
    reply: Option<Box<Collected>>,
    /// Chunks go straight to `reply`, so its reader need not wake for them. The ring is empty.
    bypass: bool,
    tally: Tally,
}

/// Chunks that have left a queue, and those of them that a read of text passed over.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub taken: u64,
    pub discarded: u64,
}

impl Tally {
    pub const ONE: Self = Self { taken: 1, discarded: 0 };
    pub const ALL: Self = Self { taken: u64::MAX, discarded: u64::MAX };

    pub fn without(self, other: Self) -> Self {
        Self {
            taken: self.taken.saturating_sub(other.taken),
            discarded: self.discarded.saturating_sub(other.discarded),
        }
    }
}

impl Queue {
    /// What pushing `chunk` adds to [`Self::bytes`].
    #[inline]
    pub fn cost(&self, chunk: &Chunk<'_>) -> usize {
        if self.bypass { 0 } else { Ring::cost(chunk) }
    }

    #[inline(always)]
    pub fn push(&mut self, chunk: Chunk<'_>, spares: &mut Spares) {
        if self.bypass {
            self.tally.taken += 1;
            self.reply.get_or_insert_default().add(chunk);
        } else {
            self.ring.push(chunk, spares);
        }
    }

    #[inline(always)]
    pub fn pop<T>(&mut self, spares: &mut Spares, to: impl FnOnce(Chunk<'_>) -> T) -> Option<T> {
        let (delivered, _) = self.ring.pop(false, spares, to)?;
        self.tally.taken += 1;
        Some(delivered)
    }

    /// Lends runs of text until `to` says that it has enough. Other chunks are discarded.
    pub fn pop_text(&mut self, spares: &mut Spares, mut to: impl FnMut(&str) -> bool) {
        let mut lend = |chunk: Chunk<'_>| (chunk.kind == Kind::Text).then(|| to(&chunk.text));
        for _ in 0..MAX_POPS {
            let Some((enough, count)) = self.ring.pop(true, spares, &mut lend) else { return };
            self.tally.taken += count as u64;
            match enough {
                None => self.tally.discarded += count as u64,
                Some(true) => return,
                Some(false) => {}
            }
        }
    }

    /// Moves part of the backlog to the reply. Once it is all there, later chunks follow it.
    pub fn gather(&mut self, spares: &mut Spares) {
        let reply = self.reply.get_or_insert_default();
        let stop_at = self.ring.bytes().saturating_sub(GATHER_BYTES);
        for _ in 0..MAX_POPS {
            let Some(((), count)) = self.ring.pop(true, spares, |c| reply.add(c)) else { break };
            self.tally.taken += count as u64;
            if self.ring.bytes() <= stop_at {
                break;
            }
        }
        self.bypass = self.ring.chunks() == 0;
    }

    /// Queues later chunks again. Says whether the reply holds any.
    pub fn pause_gathering(&mut self) -> bool {
        self.bypass = false;
        self.reply = self.reply.take().filter(|_| self.tally.taken > 0);
        self.reply.is_some()
    }

    pub fn take_reply(&mut self) -> Collected {
        self.bypass = false;
        *self.reply.take().unwrap_or_default()
    }

    /// Whether gathering would miss chunks that another read has taken.
    pub fn is_partly_read(&self) -> bool {
        self.tally.taken > 0 && self.reply.is_none()
    }

    pub fn clear(&mut self) {
        self.ring = Ring::default();
    }

    /// Takes a read that was lost out of the counts, so that a cursor stays before it.
    pub fn uncount(&mut self, lost: Tally) {
        self.tally = self.tally.without(lost);
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    #[inline]
    pub fn taken(&self) -> u64 {
        self.tally.taken
    }

    /// The chunks that the reader is past. It has none of a reply that is still being gathered.
    pub fn passed(&self) -> u64 {
        if self.reply.is_some() { 0 } else { self.tally.taken }
    }

    #[inline]
    pub fn delivered(&self) -> u64 {
        self.tally.taken - self.tally.discarded
    }

    #[inline]
    pub fn chunks(&self) -> usize {
        self.ring.chunks()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.ring.bytes()
    }
}
