//! A model of a store and its readers. `store_redis.rs` has the checks that need a Redis.

#[path = "store_redis.rs"]
pub mod redis;

use std::time::Duration;

use seqlane_core::store::{
    Admission, Conversation, NewReply, OutcomeTag, OwnedName, ReplyKey, ReplyLogs, reader_limits,
};
use seqlane_core::{
    Chunk, Cursor, Extras, IdChoice, Key, Kind, Limits, Outcome, Readiness, Router, RouterEvent,
    RunId, Time, Timing, ToolCall, Usage,
};

const NOW: Time = Time::ZERO;
const KEEP: Duration = Duration::from_secs(100);
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
/// The most by which the outcomes of replies can overdraw the budget here.
const OUTCOMES_BYTES: usize = 1024;

/// A store's replies, with the router of its readers.
struct Store {
    logs: ReplyLogs,
    router: Router,
    clock: Duration,
    streams: Key,
}

/// What a reader has had.
struct Reading {
    stream: Key,
    chunks: usize,
}

impl Store {
    fn new(max_stream_bytes: usize, max_total_bytes: usize) -> Self {
        let limits = Limits {
            max_stream_bytes,
            max_total_bytes,
            idle_timeout: Some(IDLE_TIMEOUT),
            ..reader_limits()
        };
        let (logs, router) = (ReplyLogs::new(limits), Router::new(reader_limits()));
        Self { logs, router, clock: Duration::ZERO, streams: 0 }
    }

    fn open(&mut self) -> Key {
        self.streams += 1;
        let id = IdChoice::Fresh { wanted: None, process: 1 };
        self.router.open(self.streams, id, Timing::default(), NOW).unwrap();
        self.router.accept(self.streams, NOW);
        self.streams
    }

    fn dispatch(&mut self) {
        while self.router.has_events() {
            for event in self.router.take_events().collect::<Vec<_>>() {
                match event {
                    RouterEvent::CreditDue(stream) => {
                        self.logs.refill(stream, &mut self.router, NOW)
                    }
                    RouterEvent::Finished(stream, _) => self.logs.detach(stream),
                    _ => {}
                }
            }
        }
    }

    /// Reads up to `most` chunks, each of which must be the next of `expected` if that is known.
    fn read(
        &mut self,
        reading: &mut Reading,
        most: usize,
        expected: Option<&[Chunk]>,
    ) -> Option<Outcome> {
        for _ in 0..most {
            self.router.poll(reading.stream);
            self.dispatch();
            let check =
                |chunk: Chunk| assert!(expected.is_none_or(|all| all[reading.chunks] == chunk));
            if self.router.pop(reading.stream, check).is_none() {
                break;
            }
            reading.chunks += 1;
        }
        let readiness = self.router.poll(reading.stream);
        self.dispatch();
        let stream = self.router.stream(reading.stream).unwrap();
        assert_eq!(stream.cursor(false).unwrap().chunks, reading.chunks as u64);
        stream.outcome().cloned().filter(|_| readiness == Readiness::Over)
    }
}

fn chunk(seed: u8, number: usize) -> Chunk<'static> {
    let text = format!("{number}é").repeat([0, 1, 3, 40, 4000][usize::from(seed % 5)]);
    let call = ToolCall {
        id: "c".into(),
        name: "n".into(),
        arguments: text.clone(),
        thought_signature: "t".into(),
    };
    let usage = Usage { total_tokens: u64::MAX >> (1 + seed % 63), ..Usage::default() };
    let (kind, extras) = match seed / 5 % 8 {
        0 => (
            Kind::ToolCall,
            Extras { tool_call: Some(call), arg_chars: seed.into(), ..Extras::default() },
        ),
        1 => (Kind::Usage, Extras { usage: Some(usage), ..Extras::default() }),
        2 => (Kind::Reasoning, Extras { signature: "s".into(), ..Extras::default() }),
        3 => return Chunk::event("name", &text),
        _ => return Chunk::plain(Kind::Text, text),
    };
    Chunk { kind, text: text.into(), extras: Some(extras.into()) }
}

fn run_of(number: usize) -> RunId {
    format!("{number:016x}").into_bytes().try_into().unwrap()
}

/// One of two owners has each name.
fn name_of(number: u8) -> OwnedName {
    OwnedName { owner: u64::from(number % 2) << 60, digest: [b'a' + number; 32] }
}

/// All that was ever accepted of one run.
struct Modelled {
    key: ReplyKey,
    name: OwnedName,
    conversation: Option<OwnedName>,
    chunks: Vec<Chunk<'static>>,
    end: Option<(OutcomeTag, Duration)>,
    is_deleted: bool,
    /// It has had a reader, which may have had its end.
    has_reader: bool,
    /// Its owner may have held the most when a reply needed room.
    may_be_evicted: bool,
}

impl Modelled {
    fn is_gone(&self, clock: Duration) -> bool {
        self.end.is_some_and(|(_, expires)| self.is_deleted || expires <= clock)
    }

    fn check(&self, outcome: &Outcome, reading: &Reading, clock: Duration) {
        let tag = self.end.map(|(tag, _)| tag);
        match outcome.failure().as_ref().map(|failure| &*failure.reason) {
            None => {
                assert_eq!((tag, reading.chunks), (Some(OutcomeTag::Complete), self.chunks.len()))
            }
            Some("provider_failed") => {
                assert!(tag == Some(OutcomeTag::Failed) && reading.chunks >= self.chunks.len());
            }
            Some("overflow") => assert!(self.may_be_evicted),
            Some("cancelled") => assert!(self.is_deleted),
            Some("disconnected") => assert!(self.is_gone(clock) && clock >= IDLE_TIMEOUT),
            Some(_) => assert!(reading.chunks > self.chunks.len()),
        }
    }
}

/// Notes whose replies may be evicted if `bytes` more do not fit. An owner of next to nothing is safe.
fn note_pressure(runs: &mut [Modelled], logs: &ReplyLogs, bytes: usize, max_total_bytes: usize) {
    if logs.bytes() + bytes <= max_total_bytes {
        return;
    }
    for owner in [0, 1 << 60] {
        let is_held = |run: &Modelled| run.name.owner == owner && logs.run_of(run.key).is_some();
        let cost =
            |run: &Modelled| 600 + run.chunks.iter().map(|c| c.payload_bytes() + 8).sum::<usize>();
        let held: usize = runs.iter().filter(|run| is_held(run)).map(cost).sum();
        if 2 * (held + bytes) >= max_total_bytes {
            runs.iter_mut().filter(|run| is_held(run)).for_each(|run| run.may_be_evicted = true);
        }
    }
}

/// Plays `script` as starts, chunks, ends, deletes, readers and waits in any order. Each reader
/// gets exactly what follows its cursor, and one reply runs in a conversation. A reply that nobody
/// has read stays until it expires, and only an owner who holds half of the budget loses chunks.
/// The budget holds, and in the end all of it is free again.
pub fn readers_get_what_was_kept(script: &[u8]) {
    let Some((&[per_reply, total], script)) = script.split_first_chunk() else { return };
    let max_total_bytes = 2000 + 1000 * usize::from(total);
    let mut store = Store::new(100 + 1000 * usize::from(per_reply), max_total_bytes);
    let mut runs: Vec<Modelled> = Vec::new();
    let mut readings: Vec<(usize, Reading)> = Vec::new();
    for &[operation, which, argument] in script.as_chunks().0 {
        let Store { logs, router, clock, .. } = &mut store;
        let number = runs.len().saturating_sub(1 + usize::from(which % 4));
        let reading = usize::from(which) % readings.len().max(1);
        let next = chunk(argument, runs.get(number).map_or(0, |run| run.chunks.len()));
        if operation % 16 <= 6 {
            note_pressure(&mut runs, logs, next.payload_bytes() + 520, max_total_bytes);
        }
        match (operation % 16, runs.get_mut(number)) {
            (0, _) | (_, None) => start(&mut store, &mut runs, name_of(which % 6), argument),
            (1..=6, Some(run)) => {
                if logs.append(run.key, next.clone(), router, NOW).is_ok() {
                    assert!(run.end.is_none());
                    run.chunks.push(next);
                }
                logs.deliver(run.key, router, NOW);
            }
            (7, Some(run)) => {
                if argument % 4 == 0 {
                    logs.delete(run.key, router, NOW);
                    run.is_deleted = true;
                }
                end(&mut store, run, argument % 3 == 2);
            }
            (8 | 9, Some(run)) if logs.find(&run.name, *clock) == Some(run.key) => {
                assert!(!run.is_gone(*clock));
                let (chunks, is_foreign) =
                    (usize::from(argument) % (run.chunks.len() + 3), argument == 255);
                let run_id = run_of(number + usize::from(is_foreign));
                let cursor = Cursor { run: run_id, chunks: chunks as u64, is_past_failure: false };
                let is_past_end =
                    matches!(run.end, Some((OutcomeTag::Complete, _))) && chunks > run.chunks.len();
                let stream = store.open();
                let fits = store.logs.attach(run.key, stream, Some(cursor), &mut store.router, NOW);
                assert!(fits == (!is_foreign && !is_past_end) || is_past_end && run.may_be_evicted);
                run.has_reader |= fits;
                readings.extend(fits.then_some((number, Reading { stream, chunks })));
            }
            (10..=13, _) if !readings.is_empty() => {
                let (number, reading) = &mut readings[reading];
                if let Some(outcome) =
                    store.read(reading, argument.into(), Some(&runs[*number].chunks))
                {
                    runs[*number].check(&outcome, reading, store.clock);
                }
            }
            (14, _) if !readings.is_empty() => {
                router.remove(readings.swap_remove(reading).1.stream, NOW)
            }
            _ => {
                logs.cancel_early(&name_of(10 + which % 100), *clock);
                *clock += Duration::from_millis(200) * argument.into();
                logs.tick(*clock, router, NOW);
            }
        }
        store.dispatch();
        assert!(store.logs.bytes() <= max_total_bytes + OUTCOMES_BYTES);
        for (number, run) in runs.iter().enumerate() {
            let is_replaced = runs[number + 1..].iter().any(|later| later.name == run.name);
            let may_go =
                run.is_gone(store.clock) || is_replaced || run.has_reader && run.end.is_some();
            assert!(may_go || store.logs.find(&run.name, store.clock) == Some(run.key));
        }
    }
    runs.iter_mut().for_each(|run| end(&mut store, run, false));
    for (number, reading) in &mut readings {
        let outcome = store.read(reading, usize::MAX, Some(&runs[*number].chunks));
        runs[*number].check(&outcome.expect("no reader is left waiting"), reading, store.clock);
    }
    store.logs.tick(store.clock + KEEP, &mut store.router, NOW);
    assert_eq!(store.logs.bytes(), 0);
}

fn start(store: &mut Store, runs: &mut Vec<Modelled>, name: OwnedName, choice: u8) {
    let Store { logs, router, clock, .. } = store;
    let conversation = choice
        .is_multiple_of(2)
        .then_some(OwnedName { digest: [b'0' + (name.owner >> 60) as u8; 32], ..name });
    let holder = runs.iter().position(|run| {
        run.end.is_none() && conversation.is_some() && run.conversation == conversation
    });
    let running = conversation.and_then(|conversation| logs.running_in(&conversation.digest));
    assert_eq!(running, holder.map(run_of).as_ref().map(|id| &id[..]));

    let is_taken = logs.is_taken(&name, *clock);
    let last = runs.iter().rfind(|run| run.name == name).filter(|run| !run.is_gone(*clock));
    match last.map(|run| (run.end, run.chunks.len(), run.may_be_evicted)) {
        Some((None, ..)) => assert!(is_taken),
        None | Some((Some((OutcomeTag::Failed, _)), 0, false)) => assert!(!is_taken),
        Some((Some((OutcomeTag::Failed, _)), 0, true)) => {}
        Some(_) => assert_eq!(is_taken, logs.find(&name, *clock).is_some()),
    }
    let run = run_of(runs.len());
    let held = conversation.map(|it| Conversation { digest: it.digest, reply_id: run.into() });
    match logs.start(NewReply { name, run, conversation: held }, (*clock, KEEP), router, NOW) {
        Ok(Admission::Admitted(key)) => {
            assert!(!is_taken && holder.is_none());
            let (chunks, end, is_deleted, has_reader, may_be_evicted) = Default::default();
            runs.push(Modelled {
                key,
                name,
                conversation,
                chunks,
                end,
                is_deleted,
                has_reader,
                may_be_evicted,
            });
        }
        Ok(Admission::Taken) => assert!(is_taken),
        Ok(Admission::Conflict) => assert!(!is_taken && holder.is_some()),
        Err(why) => assert_eq!((why.reason(), is_taken, holder), ("busy", false, None)),
    }
}

fn end(Store { logs, router, clock, .. }: &mut Store, run: &mut Modelled, has_failed: bool) {
    let (tag, error) =
        if has_failed { (OutcomeTag::Failed, "no") } else { (OutcomeTag::Complete, "") };
    logs.settle(run.key, tag, error.into());
    logs.finish(run.key, *clock + KEEP, router, NOW);
    run.end
        .get_or_insert((if run.is_deleted { OutcomeTag::Cancelled } else { tag }, *clock + KEEP));
}
