//! A model of senders that keep to their credit, and of readers of every pace.

use std::collections::VecDeque;

use seqlane_core::{Chunk, End, Key, Kind, Limits, Outcome, Readiness, Router, RouterEvent, Time};

const STREAMS: usize = 12;
const FRAME_BYTES: usize = 64;
const NOW: Time = Time::ZERO;

/// One stream's sender and reader, and the grants on their way from one to the other.
#[derive(Default)]
struct Lane {
    chunks: u64,
    chunk_bytes: usize,
    sent: u64,
    ended: bool,
    offset: u64,
    limit: u64,
    grants: VecDeque<u64>,
    read: u64,
    has_waited: bool,
}

struct Model {
    router: Router,
    lanes: Vec<Lane>,
    read_ahead_bytes: Option<usize>,
    /// The largest chunk of which one for each stream still fits the budget.
    largest_chunk: usize,
    /// Chunks are all of one size and the router has seen one, so no overshoot can surprise it.
    is_predictable: bool,
}

/// Plays `script` as opens, sends, reads and drains in any order. No reply is lost, the budget
/// holds, and each stream in turn finishes if it alone is read.
pub fn no_reply_is_lost(script: &[u8]) {
    let Some((&[total, per_stream, window, places, sizes], script)) = script.split_first_chunk()
    else {
        return;
    };
    let max_total_bytes = 2000 + 800 * usize::from(total);
    let largest_chunk = max_total_bytes / STREAMS - 4;
    let limits = Limits {
        max_total_bytes,
        max_stream_bytes: largest_chunk + 4 + 400 * usize::from(per_stream),
        max_queued_chunks: (places < 32).then_some(2 + usize::from(places)),
        ..super::roomy_limits()
    };
    let mut model = Model {
        router: Router::new(limits),
        lanes: Vec::new(),
        read_ahead_bytes: (window < 128).then(|| usize::from(window).pow(2)),
        largest_chunk,
        is_predictable: sizes < 128,
    };
    let size_of = |argument: u8| if sizes < 128 { 2 * sizes } else { argument };
    model.open(1, size_of(0));
    model.finish(0);
    for &[operation, argument] in script.as_chunks().0 {
        let key = Key::from(operation % 16) % model.lanes.len() as Key;
        match operation / 16 {
            0..2 if model.lanes.len() < STREAMS => model.open(argument.into(), size_of(argument)),
            0..9 => (0..=argument % 32).for_each(|_| model.send(key)),
            9..12 => model.deliver_grants(key),
            12..15 => (0..=argument % 8).for_each(|_| _ = model.read(key)),
            _ if argument < 16 => model.router.lift_read_ahead(),
            _ => model.grant(),
        }
    }
    (0..model.lanes.len() as Key).rev().for_each(|key| model.finish(key));
    assert_eq!(model.router.stats().backlog_bytes, 0);
    model.assert_that_no_promise_is_left();
}

impl Model {
    fn open(&mut self, chunks: u64, size: u8) {
        let key = self.lanes.len() as Key;
        super::open_accepted(&mut self.router, key, &key.to_string());
        let limit = self.router.control_flow(key, self.read_ahead_bytes).unwrap();
        let chunk_bytes = self.largest_chunk * usize::from(size).pow(2) / (255 * 255);
        self.lanes.push(Lane { chunks, chunk_bytes, limit, ..Lane::default() });
    }

    fn send(&mut self, key: Key) {
        let (lane, id) = (&mut self.lanes[key as usize], key.to_string());
        if lane.sent == lane.chunks && !std::mem::replace(&mut lane.ended, true) {
            self.router.route_end(
                id.as_bytes(),
                End { last_seq: lane.sent, ..End::default() },
                NOW,
            );
        } else if lane.sent < lane.chunks && lane.offset < lane.limit {
            let cost = FRAME_BYTES + lane.chunk_bytes;
            (lane.sent, lane.offset) = (lane.sent + 1, lane.offset + cost as u64);
            let chunk = Chunk::plain(Kind::Text, "x".repeat(lane.chunk_bytes));
            self.router.route_chunk(id.as_bytes(), lane.sent, chunk, cost, NOW);
        }
        let outcome = self.router.stream(key).unwrap().outcome();
        assert!(matches!(outcome, None | Some(Outcome::Complete)), "{outcome:?}");
        assert_eq!(self.router.stats().evicted, 0);
        assert!(
            self.router.stats().backlog_bytes
                <= self.router.limits().max_total_bytes + self.slack()
        );
    }

    /// One chunk for each stream, or if their size is known, for each that has been read from.
    fn slack(&self) -> usize {
        let may_overshoot = |lane: &&Lane| !self.is_predictable || lane.has_waited;
        self.lanes.iter().filter(may_overshoot).map(|lane| lane.chunk_bytes + 4).sum()
    }

    fn grant(&mut self) {
        while self.router.has_events() {
            for event in self.router.take_events().collect::<Vec<_>>() {
                if let RouterEvent::CreditDue(key) = event {
                    self.lanes[key as usize].grants.extend(self.router.grant(key));
                }
            }
        }
    }

    fn deliver_grants(&mut self, key: Key) {
        self.grant();
        let lane = &mut self.lanes[key as usize];
        for limit in lane.grants.drain(..) {
            assert!(limit > lane.limit);
            lane.limit = limit;
        }
    }

    fn read(&mut self, key: Key) -> Readiness {
        let lane = &mut self.lanes[key as usize];
        if self.router.pop(key, |chunk| assert_eq!(chunk.text.len(), lane.chunk_bytes)).is_some() {
            lane.read += 1;
            return Readiness::Readable;
        }
        let readiness = self.router.poll(key);
        lane.has_waited |= readiness == Readiness::Waiting;
        readiness
    }

    /// Reads one stream to its end, while all the others stay stalled.
    fn finish(&mut self, key: Key) {
        for _ in 0..3 * (self.lanes[key as usize].chunks + 1) {
            self.read(key);
            self.deliver_grants(key);
            self.send(key);
        }
        let lane = &self.lanes[key as usize];
        assert_eq!((self.router.poll(key), lane.read), (Readiness::Over, lane.chunks));
        assert_eq!(self.router.stream(key).unwrap().outcome(), Some(&Outcome::Complete));
    }

    /// An unread stream runs on until it has filled most of a budget, as on a new router.
    fn assert_that_no_promise_is_left(&mut self) {
        let key = self.lanes.len() as Key;
        self.read_ahead_bytes = None;
        self.open(u64::MAX, 64);
        self.read(key);
        for _ in 0..400 {
            self.deliver_grants(key);
            self.send(key);
        }
        let limits = self.router.limits();
        let budget = limits.max_total_bytes.min(limits.max_stream_bytes);
        let is_full = self.router.stats().backlog_bytes + 2 * FRAME_BYTES > budget / 2;
        assert!(is_full || limits.max_queued_chunks.is_some());
    }
}
