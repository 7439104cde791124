//! Fetches a generator's objects into the processor's cache just before its task is resumed.
//!
//! Between two tokens of a paced stream, its objects leave the cache. The event loop does not say
//! which task is next, but an engine wakes its streams in much the same order at each step. So the
//! stream that came after this one last time is likely to do so again.

use crate::raw::ObjectAddress;

/// How many resumptions are remembered. With more streams than this, the guesses are wrong.
const REMEMBERED: usize = 4096;

/// Where the objects are that a generator's task touches for each chunk.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub task: ObjectAddress,
    pub coroutine: ObjectAddress,
    pub pump: ObjectAddress,
    pub generator: ObjectAddress,
    pub stream: ObjectAddress,
}

/// The footprints of the latest resumptions, in order, as a ring.
#[derive(Default)]
pub struct Lookahead {
    history: Vec<Footprint>,
    next_place: usize,
}

impl Lookahead {
    /// Notes a resumption, and prefetches for whichever followed the one at `last_place`. Returns
    /// the place to give next time.
    #[inline]
    pub fn resumed(&mut self, footprint: Footprint, last_place: usize) -> usize {
        if let Some(next) = self.history.get((last_place + 1) % REMEMBERED) {
            next.prefetch();
        }
        let place = self.next_place;
        self.next_place = (place + 1) % REMEMBERED;
        match self.history.get_mut(place) {
            Some(oldest) => *oldest = footprint,
            None => self.history.push(footprint),
        }
        place
    }
}

impl Footprint {
    #[inline(always)]
    fn prefetch(&self) {
        for small in [self.task, self.pump] {
            small.prefetch(3);
        }
        for large in [self.coroutine, self.generator, self.stream] {
            large.prefetch(5);
        }
    }
}
