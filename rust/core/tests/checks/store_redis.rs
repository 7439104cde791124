//! A host against a model of Redis that is slow, fails and loses data, or says anything at all.

use std::collections::HashMap;
use std::time::Duration;

use seqlane_core::store::redis::{
    FoundReply, Notice, Query, QueryResult, RedisSettings, SEGMENT_BYTES, SentCall,
};
use seqlane_core::store::{
    Admission, NewReply, OutcomeTag, RedisSync, ReplyKey, StoredOutcome, packed,
};
use seqlane_core::{Chunk, Cursor, Kind, Outcome};

use super::{KEEP, NOW, Reading, Store, chunk, name_of, run_of};

const HEALTH_TIMEOUT: Duration = Duration::from_secs(1000);
const ALL_TAGS: u16 = u16::MAX;

fn integer(bytes: &[u8]) -> usize {
    u32::from_le_bytes(bytes[..4].try_into().unwrap()) as usize
}

fn report(kind: u8, run: usize, number: usize, data: &[u8]) -> Vec<u8> {
    let [number, len] = [number, data.len()].map(|integer| (integer as u32).to_le_bytes());
    [&[kind][..], &run_of(run), &number, &len, data].concat()
}

/// Splits a pipeline into its commands, and those into their words.
fn commands(mut input: &[u8]) -> Vec<Vec<&[u8]>> {
    fn count(input: &mut &[u8]) -> usize {
        let line =
            input.split_off(..input.iter().position(|byte| *byte == b'\n').unwrap() + 1).unwrap();
        str::from_utf8(&line[1..]).unwrap().trim().parse().unwrap()
    }
    let mut commands = Vec::new();
    while !input.is_empty() {
        let words = (0..count(&mut input)).map(|_| {
            let len = count(&mut input);
            &input.split_off(..len + 2).unwrap()[..len]
        });
        commands.push(words.collect());
    }
    commands
}

/// What Redis holds of the one reply, whose run is number 0.
#[derive(Default)]
struct Redis {
    size: usize,
    outcome: Vec<u8>,
    segments: HashMap<usize, Vec<u8>>,
}

impl Redis {
    fn head(&self) -> Vec<u8> {
        [&(self.size as u32).to_le_bytes()[..], &[255; 4], &[2], &[0; 8], &self.outcome].concat()
    }

    fn log(&self) -> Vec<u8> {
        (0..self.segments.len()).flat_map(|number| self.segments[&number].clone()).collect()
    }

    fn run(&mut self, command: &[&[u8]]) -> Vec<u8> {
        let number = |word: &[u8]| -> usize {
            str::from_utf8(word).unwrap().rsplit(':').next().unwrap().parse().unwrap()
        };
        match *command {
            [b"SET", key, bytes, ..] => _ = self.segments.insert(number(key), bytes.into()),
            [b"GETRANGE", key, first, last] => {
                let segment = self.segments.get(&number(key)).into_iter().flatten();
                return segment.take(number(last) + 1).skip(number(first)).copied().collect();
            }
            _ => return self.script(command[command.len() - 1]),
        }
        Vec::new()
    }

    fn script(&mut self, mut operations: &[u8]) -> Vec<u8> {
        let (mut reports, mut has_written) = (Vec::new(), false);
        while let Some(header) = operations.split_off(..29) {
            let (number, data) =
                (integer(&header[17..]), operations.split_off(..integer(&header[25..])).unwrap());
            assert!(header[0] != b'r' || !has_written, "renewals come first");
            has_written |= b"am".contains(&header[0]);
            let is_as_expected = match header[0] {
                b'c' | b'f' => {
                    reports.extend(report(b'Y', 0, number, &self.head()));
                    true
                }
                b'r' | b'a' | b'm' | b'z' if !self.outcome.is_empty() => false,
                b'r' => self.checked_size() == number,
                b'a' => self.size == number && self.append(data),
                b'm' => self.commit(number),
                b'z' if self.checked_size() == number => {
                    self.outcome = data.into();
                    false
                }
                kind => !b"zw".contains(&kind),
            };
            if !is_as_expected {
                reports.extend(report(b'S', 0, 0, &self.head()));
            }
        }
        reports
    }

    fn checked_size(&mut self) -> usize {
        let len = |number| self.segments.get(&number).map_or(0, Vec::len);
        let short = (0..).find(|number| len(*number) < SEGMENT_BYTES).unwrap();
        self.size = self.size.min(short * SEGMENT_BYTES + len(short));
        self.size
    }

    fn append(&mut self, bytes: &[u8]) -> bool {
        let (stored, segment) = (
            self.size % SEGMENT_BYTES,
            self.segments.entry(self.size / SEGMENT_BYTES).or_default(),
        );
        let is_in_step = stored == 0 || segment.len() == stored;
        segment.truncate(if is_in_step { stored } else { 0 });
        segment.extend(if is_in_step { bytes } else { &[] });
        self.size = self.size - stored + segment.len();
        is_in_step
    }

    fn commit(&mut self, size: usize) -> bool {
        let number = (size - 1) / SEGMENT_BYTES;
        let is_stored =
            self.segments.get(&number).map(Vec::len) == Some(size - number * SEGMENT_BYTES);
        let fits = is_stored && (number * SEGMENT_BYTES..=size).contains(&self.size);
        self.size = if fits { size } else { self.size };
        fits
    }
}

struct Host {
    store: Store,
    sync: RedisSync,
    /// The call that is under way, and its bytes.
    call: Option<(SentCall, Vec<u8>)>,
}

impl Host {
    fn new(max_total_bytes: usize) -> Self {
        let (prefix, host, script_digest) = (b"p".into(), [b'0'; 16], [b'0'; 40]);
        let settings = RedisSettings {
            prefix,
            host,
            script_digest,
            health_timeout: HEALTH_TIMEOUT,
            keep: KEEP,
            is_cluster: false,
        };
        Self {
            store: Store::new(1 << 26, max_total_bytes),
            sync: RedisSync::new(settings),
            call: None,
        }
    }

    /// Lets time pass, and then begins a call unless one is under way.
    fn wait(&mut self, time: Duration) {
        let Store { logs, router, clock, .. } = &mut self.store;
        *clock += time;
        logs.tick(*clock, router, NOW);
        self.sync.tick(logs, router, *clock, *clock);
        if self.call.is_none() && self.sync.delay(ALL_TAGS, logs, *clock) == Some(Duration::ZERO) {
            let mut bytes = Vec::new();
            self.call = self
                .sync
                .request(ALL_TAGS, logs, (*clock, *clock), &mut bytes)
                .map(|call| (call, bytes));
        }
        self.store.dispatch();
    }

    /// Ends the call that is under way, of which `answer` gets each command.
    fn answer(&mut self, answer: impl FnMut(&Vec<&[u8]>) -> Option<Vec<u8>>) {
        let Some((call, bytes)) = self.call.take() else { return };
        let answers: Vec<_> = commands(&bytes).iter().map(answer).collect();
        assert_eq!(answers.len(), call.commands());
        let answers: Vec<_> = answers.iter().map(Option::as_deref).collect();
        let Store { logs, router, clock, .. } = &mut self.store;
        self.sync.answered(call, (&answers, false), logs, router, (*clock, *clock));
        self.store.dispatch();
    }

    /// Has a call served, after it has been under way for a while.
    fn exchange(&mut self, redis: &mut Redis) {
        self.wait(Duration::from_millis(300));
        self.answer(|command| Some(redis.run(command)));
    }

    fn hear(&mut self, news: &[u8]) {
        let Store { logs, router, clock, .. } = &mut self.store;
        self.sync.hear(news, logs, router, (*clock, *clock));
        self.store.dispatch();
    }

    fn find(&mut self, redis: &mut Redis) -> FoundReply {
        self.sync.ask(name_of(0), Query::Find, self.store.clock);
        self.exchange(redis);
        match self.sync.take_notices().next() {
            Some(Notice::Answer(_, QueryResult::Found(found))) => found,
            other => panic!("{other:?}"),
        }
    }

    fn attach(&mut self, found: &FoundReply, chunks: usize) -> Reading {
        let (stream, cursor) = (
            self.store.open(),
            Cursor { run: *found.run(), chunks: chunks as u64, is_past_failure: false },
        );
        let Store { logs, router, clock, .. } = &mut self.store;
        let fits = self.sync.attach(
            (name_of(0), found),
            (stream, Some(cursor)),
            logs,
            router,
            (*clock, *clock),
        );
        assert_eq!(fits, Ok(true));
        Reading { stream, chunks }
    }

    fn start(&mut self, run: usize) -> ReplyKey {
        let Store { logs, router, clock, .. } = &mut self.store;
        let new = NewReply { name: name_of(run as u8), run: run_of(run), conversation: None };
        let Ok(Admission::Admitted(key)) = logs.admit(new, *clock, router, NOW) else {
            panic!("no room")
        };
        self.sync.claim(key, logs, *clock);
        self.exchange(&mut Redis::default());
        assert!(matches!(
            self.sync.take_notices().next(),
            Some(Notice::Answer(_, QueryResult::Yes))
        ));
        key
    }
}

/// Chunks of every kind, of which a few are larger than a segment, and their log.
fn reply_of(seeds: &[u8]) -> (Vec<Chunk<'static>>, Vec<u8>) {
    let make = |(number, seed): (usize, &u8)| match seed {
        248.. if number < 12 => {
            Chunk::plain(Kind::Text, format!("{number}é").repeat(usize::from(seed - 247) * 30_000))
        }
        _ => chunk(*seed, number),
    };
    let (chunks, mut log): (Vec<_>, _) =
        (seeds.iter().enumerate().map(make).collect(), String::new());
    chunks.iter().for_each(|chunk| packed::pack(chunk, &mut log));
    (chunks, log.into_bytes())
}

/// Three readers follow a growing log within a small budget. Its news comes cut anywhere, repeated
/// and with gaps, and calls are slow or fail. Each gets every chunk after its cursor once, and the
/// end only after them.
pub fn followers_get_the_log(script: &[u8]) {
    let (seeds, script) = script.split_at(script.len() / 8);
    let (chunks, log) = reply_of(seeds);
    let (mut host, mut redis) = (Host::new(600_000), Redis::default());
    redis.segments = log.chunks(SEGMENT_BYTES).map(Vec::from).enumerate().collect();
    let found = host.find(&mut redis);
    let mut readings = [0, 0, chunks.len() / 2].map(|skipped| host.attach(&found, skipped));
    let news =
        |from: usize, to: usize| report(b'd', 0, from, &log[from..to.min(from + (32 << 10))]);
    for &[operation, argument] in script.as_chunks().0 {
        let len = usize::from(argument).pow(u32::from(operation / 128) + 1);
        let earlier = redis.size * usize::from(argument) / 255;
        match operation % 8 {
            0 => host.hear(&news(earlier, redis.size.min(earlier + len))),
            1 => redis.size = log.len().min(redis.size + 8 * len),
            2 => host.wait(Duration::from_millis(4) * argument.into()),
            3 => host.answer(|command| (argument % 4 > 0).then(|| redis.run(command))),
            4 | 5 => drop(host.store.read(&mut readings[len % 3], len, Some(&chunks))),
            _ => {
                let before = redis.size;
                redis.size = log.len().min(before + len);
                host.hear(&news(before, redis.size));
            }
        }
    }
    let outcome = StoredOutcome {
        tag: OutcomeTag::Complete,
        chunks: Some(chunks.len() as u64),
        error: String::new(),
        usage: None,
    };
    (redis.size, redis.outcome) = (log.len(), outcome.encode());
    let is_over = (0..1000).any(|_| {
        host.exchange(&mut redis);
        let outcomes = readings.each_mut().map(|it| host.store.read(it, usize::MAX, Some(&chunks)));
        assert!(outcomes.iter().flatten().all(|outcome| *outcome == Outcome::Complete));
        outcomes.iter().all(Option::is_some)
    });
    assert!(is_over && readings.iter().all(|reading| reading.chunks == chunks.len()));
    assert_eq!(host.store.logs.bytes(), 0);
}

/// A reply is written while calls are slow, fail before or after they have run, and Redis loses
/// segments. Redis only ever holds true bytes, and gets the outcome only after all of them.
pub fn a_runner_writes_the_log(script: &[u8]) {
    let (seeds, script) = script.split_at(script.len() / 8);
    let (chunks, log) = reply_of(seeds);
    let (mut host, mut redis) = (Host::new(1 << 26), Redis::default());
    let (key, mut unsent) = (host.start(0), chunks.iter());
    let mut append = |Store { logs, router, .. }: &mut Store, count: usize| {
        unsent
            .by_ref()
            .take(count)
            .for_each(|it| logs.append(key, it.clone(), router, NOW).unwrap());
    };
    for &[operation, argument] in script.as_chunks().0 {
        match operation % 16 {
            0 if argument < 64 => drop(redis.segments.remove(&usize::from(argument % 3))),
            1 => host.answer(|_| None),
            2 => host.answer(|command| Some(redis.run(command)).filter(|_| false)),
            3..=6 => host.answer(|command| Some(redis.run(command))),
            7..=9 => append(&mut host.store, usize::from(argument % 4)),
            // This is long enough for losses not to count as being in a row.
            10 => host.wait(Duration::from_secs(61)),
            _ => host.wait(Duration::from_millis(4) * argument.into()),
        }
        assert!(
            redis.segments.iter().all(|(n, bytes)| log[n * SEGMENT_BYTES..].starts_with(bytes))
        );
    }
    append(&mut host.store, usize::MAX);
    let Store { logs, router, clock, .. } = &mut host.store;
    logs.settle(key, OutcomeTag::Complete, String::new());
    logs.finish(key, *clock + KEEP, router, NOW);
    for _ in 0..1000 {
        host.exchange(&mut redis);
    }
    if !host.sync.take_notices().any(|notice| matches!(notice, Notice::Unwritten)) {
        assert!(redis.log() == log && redis.size == log.len());
        assert_eq!(
            StoredOutcome::decode(&redis.outcome).unwrap().chunks,
            Some(chunks.len() as u64)
        );
        assert!(host.sync.is_idle() && host.store.logs.is_empty());
    }
}

/// Whatever Redis says of a followed reply and a written one, nothing panics, each query gets one
/// result, and the reader has an outcome once Redis has been away for long enough.
pub fn any_report_is_survived(mut input: &[u8]) {
    if let Ok((Ok((chunk, _)), 1..)) =
        packed::whole_chunks(input).map(|(it, n)| (packed::unpack(it), n))
    {
        let mut again = String::new();
        packed::pack(&chunk, &mut again);
        assert_eq!(packed::unpack(&again), Ok((chunk, again.len())));
    }
    let mut host = Host::new(1 << 25);
    let found = host.find(&mut Redis::default());
    let (key, mut reading) = (host.start(1), host.attach(&found, 0));
    host.hear(input);
    let (mut offset, mut queries) = (0, Vec::new());
    while let Some((&[kind, number, len], rest)) = input.split_first_chunk() {
        let data;
        (data, input) = rest.split_at(rest.len().min(len.into()));
        let (run, kind) = (usize::from(kind / 128), b"dddSSSXDRM?YHWEz"[usize::from(kind % 16)]);
        let number = if number < 128 { offset } else { usize::from(number - 128) };
        offset += if (kind, run, number) == (b'd', 0, offset) { data.len() } else { 0 };
        let head = Redis { size: number, outcome: data.into(), ..Redis::default() }.head();
        queries.push(host.sync.ask(name_of(0), Query::Find, host.store.clock));
        _ = host.store.logs.append(key, chunk(len % 4, number), &mut host.store.router, NOW);
        host.wait(Duration::from_secs(1));
        host.answer(|_| Some(report(kind, run, number, if kind == b'S' { &head } else { data })));
        host.store.read(&mut reading, 2, None);
    }
    for _ in 0..8 {
        host.wait(HEALTH_TIMEOUT / 2);
        host.answer(|_| None);
        host.store.read(&mut reading, usize::MAX, None);
    }
    assert!(host.store.read(&mut reading, usize::MAX, None).is_some());
    let results = host.sync.take_notices().filter_map(|notice| match notice {
        Notice::Answer(_, QueryResult::Found(found)) if !found.run().is_ascii() => {
            panic!("a bad run")
        }
        Notice::Answer(id, _) => Some(id),
        Notice::Stop(..) | Notice::Unwritten => None,
    });
    let mut answered: Vec<_> = results.collect();
    answered.sort_unstable();
    assert_eq!(answered, queries);
}
