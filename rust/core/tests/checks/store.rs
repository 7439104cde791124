//! A model of a shelf and its readers, and a Redis that says anything at all to a relay.

use std::time::Duration;

use seqlane_core::store::{
    Found, Notice, OutcomeTag, Query, QueryResult, RedisSync, ReplyKey, ReplyLogs, StoredOutcome,
    packed, reader_limits,
};
use seqlane_core::{
    Chunk, Cursor, Event, Extras, IdChoice, Key, Kind, Limits, Outcome, Readiness, Router, RunId,
    Time, Timing, ToolCall, Usage,
};

const NOW: Time = Time::ZERO;
const KEEP: Duration = Duration::from_secs(100);
/// The most by which the ends of replies can overdraw the budget here.
const ENDINGS_BYTES: usize = 1024;

/// A shelf, with the router of its readers.
struct Store {
    shelf: ReplyLogs,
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
        let limits =
            Limits { max_stream_bytes, max_total_bytes, idle_timeout: None, ..reader_limits() };
        let (shelf, router) = (ReplyLogs::new(limits), Router::new(reader_limits()));
        Self { shelf, router, clock: Duration::ZERO, streams: 0 }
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
                    Event::CreditDue(stream) => self.shelf.refill(stream, &mut self.router, NOW),
                    Event::Finished(stream, _) => self.shelf.detach(stream),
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

/// All that was ever accepted of one run.
struct Modelled {
    key: ReplyKey,
    name: [u8; 32],
    chunks: Vec<Chunk<'static>>,
    end: Option<(OutcomeTag, Duration)>,
    is_erased: bool,
}

impl Modelled {
    fn is_gone(&self, clock: Duration) -> bool {
        self.is_erased || self.end.is_some_and(|(_, expires)| expires <= clock)
    }

    fn check(&self, outcome: &Outcome, reading: &Reading, clock: Duration) {
        let fate = self.end.map(|(fate, _)| fate);
        match outcome {
            Outcome::Complete => {
                assert_eq!((fate, reading.chunks), (Some(OutcomeTag::Complete), self.chunks.len()));
            }
            Outcome::Failed(_) => {
                assert!(fate == Some(OutcomeTag::Failed) && reading.chunks >= self.chunks.len());
            }
            Outcome::Interrupted(_) => {
                assert!(self.is_gone(clock) || reading.chunks > self.chunks.len())
            }
        }
    }
}

/// Plays `script` as starts, chunks, ends, deletes, readers and waits in any order. Each reader
/// gets exactly what follows its cursor, no reply that runs or is read is evicted, the budget
/// holds, and in the end all of it is free again.
pub fn readers_get_what_was_kept(script: &[u8]) {
    let Some((&[per_reply, total], script)) = script.split_first_chunk() else { return };
    let max_total_bytes = 2000 + 2000 * usize::from(total);
    let mut store = Store::new(100 + 1000 * usize::from(per_reply), max_total_bytes);
    let mut runs: Vec<Modelled> = Vec::new();
    let mut readings: Vec<(usize, Reading)> = Vec::new();
    for &[operation, which, argument] in script.as_chunks().0 {
        let Store { shelf, router, clock, .. } = &mut store;
        let number = runs.len().saturating_sub(1 + usize::from(which % 4));
        let reading = usize::from(which) % readings.len().max(1);
        match (operation % 16, runs.get_mut(number)) {
            (0, _) | (_, None) => {
                let name = [b'a' + which % 6; 32];
                let last =
                    runs.iter().rfind(|run| run.name == name).filter(|run| !run.is_gone(*clock));
                let is_taken = shelf.is_taken(&name, *clock);
                match last.map(|run| (run.end, run.chunks.len())) {
                    Some((None, _)) => assert!(is_taken),
                    None | Some((Some((OutcomeTag::Failed, _)), 0)) => assert!(!is_taken),
                    Some(_) => assert_eq!(is_taken, shelf.find(&name, *clock).is_some()),
                }
                if !is_taken && let Ok(key) = shelf.begin(name, run_of(runs.len()), *clock) {
                    shelf.list(key);
                    runs.push(Modelled {
                        key,
                        name,
                        chunks: Vec::new(),
                        end: None,
                        is_erased: false,
                    });
                }
            }
            (1..=6, Some(run)) => {
                let chunk = chunk(argument, run.chunks.len());
                if shelf.append(run.key, chunk.clone()).is_ok() {
                    assert!(run.end.is_none());
                    run.chunks.push(chunk);
                }
                shelf.deliver(run.key, router, NOW);
            }
            (7, Some(run)) => {
                if argument % 4 == 0 {
                    shelf.erase(run.key, router, NOW);
                    run.is_erased = true;
                }
                let (fate, error) = [(OutcomeTag::Complete, ""), (OutcomeTag::Failed, "no")]
                    [usize::from(argument % 3 / 2)];
                let ending = shelf.ending(run.key, fate, error.into(), None);
                assert_eq!(StoredOutcome::decode(&ending.encode()).as_ref(), Some(&ending));
                shelf.finish(run.key, ending, *clock + KEEP, router, NOW);
                run.end.get_or_insert((fate, *clock + KEEP));
            }
            (8 | 9, Some(run)) if shelf.find(&run.name, *clock) == Some(run.key) => {
                assert!(!run.is_gone(*clock));
                let (chunks, is_foreign) =
                    (usize::from(argument) % (run.chunks.len() + 3), argument == 255);
                let cursor = Cursor {
                    run: run_of(number + usize::from(is_foreign)),
                    chunks: chunks as u64,
                    is_past_failure: false,
                };
                let is_past_end =
                    matches!(run.end, Some((OutcomeTag::Complete, _))) && chunks > run.chunks.len();
                let stream = store.open();
                let fits =
                    store.shelf.attach(run.key, stream, Some(cursor), &mut store.router, NOW);
                assert_eq!(fits, !is_foreign && !is_past_end);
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
                *clock += Duration::from_millis(200) * argument.into();
                shelf.tick(*clock, router, NOW);
            }
        }
        store.dispatch();
        assert!(store.shelf.bytes() <= max_total_bytes + ENDINGS_BYTES);
    }
    for run in runs.iter_mut().filter(|run| run.end.is_none()) {
        assert_eq!(store.shelf.find(&run.name, store.clock), Some(run.key));
        let ending = store.shelf.ending(run.key, OutcomeTag::Complete, String::new(), None);
        store.shelf.finish(run.key, ending, store.clock + KEEP, &mut store.router, NOW);
        run.end = Some((OutcomeTag::Complete, store.clock + KEEP));
    }
    for (number, reading) in &mut readings {
        let outcome = store.read(reading, usize::MAX, Some(&runs[*number].chunks));
        runs[*number].check(&outcome.expect("no reader is left waiting"), reading, store.clock);
    }
    store.shelf.tick(store.clock + KEEP, &mut store.router, NOW);
    assert_eq!((store.shelf.is_empty(), store.shelf.bytes()), (true, 0));
}

const NAME: [u8; 32] = [b'a'; 32];
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);

/// A host with one reader of a reply that runs elsewhere.
struct Host {
    store: Store,
    relay: RedisSync,
    reading: Reading,
}

impl Host {
    fn new() -> Self {
        let (mut store, mut relay) = (Store::new(1 << 24, 1 << 25), RedisSync::new(HEALTH_TIMEOUT));
        let (stream, found) = (store.open(), Found { run: run_of(0), ending: None });
        let Store { shelf, router, .. } = &mut store;
        assert_eq!(relay.attach((NAME, &found), (stream, None), shelf, router, NOW), Ok(true));
        Self { store, relay, reading: Reading { stream, chunks: 0 } }
    }

    fn hear(&mut self, reports: &[u8]) {
        let Store { shelf, router, clock, .. } = &mut self.store;
        self.relay.hear(reports, shelf, router, *clock, NOW);
    }

    /// Lets a second pass. Returns the next request.
    fn tick(&mut self) -> Option<Vec<u8>> {
        let Store { shelf, router, clock, .. } = &mut self.store;
        *clock += Duration::from_secs(1);
        self.relay.tick(shelf, router, *clock, NOW);
        self.relay.request(shelf, *clock)
    }

    fn answer(&mut self, reports: &[u8]) {
        let Store { shelf, router, clock, .. } = &mut self.store;
        self.relay.answered(reports, shelf, router, *clock, NOW);
    }
}

fn report(kind: u8, run: usize, number: usize, data: &[u8]) -> Vec<u8> {
    let [number, len] = [number, data.len()].map(|integer| (integer as u32).to_le_bytes());
    [&[kind][..], &run_of(run), &number, &len, data].concat()
}

/// News of a true log comes cut anywhere, repeated, early and with gaps, and then Redis answers
/// what it is asked. The reader gets every chunk once, and the end only after them.
pub fn a_follower_gets_the_log(script: &[u8]) {
    let (seeds, script) = script.split_at(script.len() / 8);
    let chunks: Vec<Chunk> = seeds.iter().zip(0..).map(|(seed, n)| chunk(*seed, n)).collect();
    let mut log = String::new();
    chunks.iter().for_each(|chunk| packed::pack(chunk, &mut log));
    let log = log.into_bytes();
    let ending = StoredOutcome {
        fate: OutcomeTag::Complete,
        chunks: Some(chunks.len() as u64),
        error: String::new(),
        usage: None,
    };
    let end = report(b'E', 0, log.len(), &[&[255; 4][..], &ending.encode()].concat());
    let data =
        |from: usize, len: usize| report(b'd', 0, from, &log[from..log.len().min(from + len)]);

    let (mut host, mut sent) = (Host::new(), 0);
    for &[operation, argument] in script.as_chunks().0 {
        let len = usize::from(argument).pow(u32::from(operation / 128) + 1);
        match operation % 8 {
            0 => host.hear(&data(sent.min(log.len() * usize::from(argument) / 255), len)),
            1 => host.hear(&data(log.len().min(sent + 1 + len), len)),
            2 => host.hear(&end),
            3 => host.hear(&report(b'L', 0, sent, b"")),
            4 => drop(host.store.read(&mut host.reading, len, Some(&chunks))),
            _ => {
                host.hear(&data(sent, len));
                sent = log.len().min(sent + len);
            }
        }
    }
    for _ in 0..3 {
        if let Some(request) = host.tick() {
            let offset = u32::from_le_bytes(request[49..53].try_into().unwrap());
            host.answer(&[data(offset as usize, log.len()), end.clone()].concat());
        }
    }
    let outcome = host.store.read(&mut host.reading, usize::MAX, Some(&chunks));
    assert_eq!((outcome, host.reading.chunks), (Some(Outcome::Complete), chunks.len()));
}

/// Whatever Redis says of a followed reply and a written one, nothing panics, each question gets
/// one answer, and the reader has an outcome once Redis has been silent for long enough.
pub fn any_report_is_survived(mut input: &[u8]) {
    if let Ok((chunk, _)) = packed::unpack_bytes(input) {
        let mut again = String::new();
        packed::pack(&chunk, &mut again);
        assert_eq!(packed::unpack(&again), Ok((chunk, again.len())));
    }
    let mut host = Host::new();
    let key = host.store.shelf.begin([b'b'; 32], run_of(1), NOW).unwrap();
    let mut tickets = vec![host.relay.ask(Query::Claim(key, [b'b'; 32], run_of(1)))];
    host.tick();
    host.answer(&report(b'Y', 1, tickets[0] as usize, b""));
    host.hear(input);
    let mut offset = 0;
    while let Some((&[kind, number, len], rest)) = input.split_first_chunk() {
        let data;
        (data, input) = rest.split_at(rest.len().min(len.into()));
        let (run, kind) = (usize::from(kind / 128), b"ddddEELXDRM?YN!z"[usize::from(kind % 16)]);
        let number = if number < 128 { offset } else { usize::from(number - 128) };
        offset += if (kind, run, number) == (b'd', 0, offset) { data.len() } else { 0 };
        tickets.push(host.relay.ask(Query::Find(NAME)));
        _ = host.store.shelf.append(key, chunk(len % 4, number));
        host.tick();
        host.answer(&report(kind, run, number, data));
    }
    for _ in 0..HEALTH_TIMEOUT.as_secs() + 3 {
        host.tick().inspect(|_| host.relay.failed());
    }
    assert!(host.store.read(&mut host.reading, usize::MAX, None).is_some());
    let answered = host.relay.take_notices().filter_map(|notice| match notice {
        Notice::QueryResult(_, QueryResult::Found(Found { run, .. })) if !run.is_ascii() => {
            panic!("a bad run")
        }
        Notice::QueryResult(ticket, _) => Some(ticket),
        Notice::Stop(..) => None,
    });
    assert_eq!(answered.collect::<Vec<_>>(), tickets);
}
