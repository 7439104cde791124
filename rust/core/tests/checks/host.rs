//! A connection on a simulated clock, with a peer that delays, refuses, repeats and dies.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use seqlane_core::host::{
    Connection, ConnectionEvent, ConnectionStage, Transmit, TransportProgress,
};
use seqlane_core::wire::Extensions;
use seqlane_core::{
    self as core, IdChoice, Interruption, Key, Limits, OpenState, Outcome, Router, Time, Timing,
};
use serde_json::{Value, json};

const CHUNKS: u64 = 3;
const OPEN_TIMEOUT: Duration = Duration::from_secs(60);
const GO_SDK_REQUESTS: usize = 32;

/// What both sides know of one stream.
#[derive(Default)]
struct Ledger {
    read: Vec<String>,
    finishes: u32,
    /// The cancels that the peer has answered, leaving out those that it turned away as busy.
    cancels: u32,
    /// The peer has read its open, and did not turn it away as busy or as it was leaving.
    was_taken: bool,
    was_accepted: bool,
    /// The last seq that the peer has sent, while it runs the stream.
    running: Option<u64>,
}

struct Model {
    router: Router,
    connection: Connection,
    now: Time,
    is_plain: bool,
    ledgers: Vec<Ledger>,
    requests: BTreeMap<u64, u32>,
    /// Frames on their way to the peer, and how many bytes it has read.
    unread: VecDeque<Vec<u8>>,
    consumed: u64,
    /// Requests that the peer has read, and will answer in any order.
    unanswered: Vec<Value>,
    output: VecDeque<u8>,
    is_leaving: bool,
    is_dead: bool,
}

/// Plays `script` as the steps of a host and its peer, and then lets the peer heal. Each stream
/// gets an exact prefix and one outcome, none runs on uncancelled, and no slot leaks.
pub fn promises_hold(script: &[u8]) {
    let Some((&kind, script)) = script.split_first() else { return };
    let mut model = Model::new(kind % 4 != 0);
    model.start();
    for &[operation, argument] in script.as_chunks().0 {
        model.play(operation, argument.into());
        model.pump();
    }
    model.heal();
    model.audit_streams();
    model.audit_accounts();
}

/// Has a peer write `output`, whatever it is, while opens, a cancel and a request are in flight, and
/// then die. Nothing that was not accepted is complete, and everything is settled once.
pub fn any_output_is_survived(output: &[u8]) {
    let Some((&[kind, piece], output)) = output.split_first_chunk() else { return };
    let mut model = Model::new(kind % 2 != 0);
    let write = |model: &mut Model| {
        model.pump();
        model.output.extend(output);
        while !model.output.is_empty() {
            model.deliver(1 + usize::from(piece));
            model.pump();
        }
    };
    model.request();
    if kind >= 128 {
        write(&mut model);
    }
    model.start();
    (0..6).for_each(|_| model.open());
    model.pump();
    model.router.abort(1, Interruption::Cancelled.into(), model.now);
    write(&mut model);
    model.die();
    model.pump();
    for key in 0..model.ledgers.len() as Key {
        let stream = model.router.stream(key).unwrap();
        let is_complete = stream.outcome() == Some(&Outcome::Complete);
        assert!(!is_complete || *stream.open_state() == OpenState::Accepted);
    }
    model.audit_accounts();
}

impl Model {
    fn new(is_plain: bool) -> Self {
        let limits = Limits { idle_timeout: Some(OPEN_TIMEOUT), ..super::roomy_limits() };
        let (now, ledgers, requests, unread, unanswered, output) = Default::default();
        Self {
            router: Router::new(limits),
            connection: Connection::new(Duration::MAX / 4, None),
            now,
            is_plain,
            ledgers,
            requests,
            unread,
            consumed: 0,
            unanswered,
            output,
            is_leaving: false,
            is_dead: false,
        }
    }

    fn start(&mut self) {
        let extensions = Extensions { max_frame_bytes: 1 << 20, ..Extensions::default() };
        self.connection.start(Some(extensions).filter(|_| !self.is_plain));
    }

    fn play(&mut self, operation: u8, argument: usize) {
        let key = (argument % self.ledgers.len().max(1)) as Key;
        match operation {
            0..40 => (0..=argument % 8).for_each(|_| self.open()),
            40..60 => self.router.abort(key, Interruption::Cancelled.into(), self.now),
            60..66 => self.request(),
            66..100 => (0..=argument % 8).for_each(|_| self.peer_reads()),
            100..160 => self.peer_answers(argument, operation % 8),
            160..190 => self.peer_sends(key, operation.is_multiple_of(4)),
            190..225 => self.deliver(argument * 4),
            225..245 => self.advance(Duration::from_millis((argument * argument / 8) as u64)),
            245..253 => self.connection.set_room(argument.is_multiple_of(2)),
            253 if argument < 64 && !self.is_leaving => {
                self.is_leaving = true;
                self.say(&json!({"method": "seqlane/leaving", "params": {}}));
            }
            254 if argument < 32 && !self.is_dead => self.die(),
            _ => self.deliver(usize::MAX),
        }
    }

    fn open(&mut self) {
        if self.connection.stage() == ConnectionStage::Ready {
            let key = self.ledgers.len() as Key;
            let timing = Timing { now: self.now, answer: Some(OPEN_TIMEOUT), ..Timing::default() };
            self.router.open(key, IdChoice::Exact(&key.to_string()), timing, self.now).unwrap();
            self.connection.open(key, &mut self.router);
            self.ledgers.push(Ledger::default());
        }
    }

    fn request(&mut self) {
        let request = self.requests.len() as u64 + 1;
        self.requests.insert(request, 0);
        self.connection.request(request, "catalog", b"{}", OPEN_TIMEOUT, self.now);
    }

    fn die(&mut self) {
        self.deliver(usize::MAX);
        self.is_dead = true;
        let why = Interruption::Disconnected("".into());
        self.connection.lose("died", why, self.consumed, &mut self.router, self.now);
    }

    /// Does all that the connection asks of its host.
    fn pump(&mut self) {
        let Self { connection, router, .. } = self;
        while let Some(transmit) = connection.poll_transmit(router, self.now) {
            let frames = match transmit {
                Transmit::Frames(frames) => frames,
                Transmit::Open { key, call_id, .. } => {
                    let params = json!({"streamId": key.to_string()});
                    let open = json!({"id": call_id, "method": "open", "params": params});
                    let frame = format!("{open}\n").into_bytes();
                    assert!(connection.open_encoded(key, Ok(frame.len()), router, self.now));
                    frame
                }
            };
            self.unread.extend(frames.split_inclusive(|byte| *byte == b'\n').map(Vec::from));
        }
        assert!(!self.is_plain || connection.slots_taken() <= GO_SDK_REQUESTS);
        while let Some(event) = connection.poll_event(router) {
            match event {
                ConnectionEvent::Stream(core::RouterEvent::Finished(key, _)) => {
                    self.ledgers[key as usize].finishes += 1;
                }
                ConnectionEvent::Settled(request, _) => {
                    *self.requests.get_mut(&request).unwrap() += 1
                }
                ConnectionEvent::Failed(fault) => panic!("{fault}"),
                _ => {}
            }
        }
        for (key, ledger) in (0..).zip(&mut self.ledgers) {
            ledger.read.extend(std::iter::from_fn(|| router.pop(key, |c| c.text.into_owned())));
        }
    }

    /// Moves the clock on, stopping at each deadline on the way.
    fn advance(&mut self, by: Duration) {
        let until = self.now + by;
        while self.now < until {
            let of_calls = self.connection.next_deadline(&self.router, self.now);
            let next = of_calls.into_iter().chain(self.router.next_deadline(0)).min();
            self.now = next.unwrap_or(until).clamp(self.now, until);
            let progress = TransportProgress { consumed: self.consumed, is_blocked: false };
            self.connection.on_timeout(progress, &mut self.router, self.now);
            self.router.expire(0, self.now, self.now);
            self.pump();
        }
    }

    fn deliver(&mut self, bytes: usize) {
        let data: Vec<u8> = self.output.drain(..bytes.min(self.output.len())).collect();
        if !self.is_dead {
            self.connection.receive(Some(&data), &mut self.router, self.now);
        }
    }

    fn say(&mut self, message: &Value) {
        let mut message = message.clone();
        message["jsonrpc"] = "2.0".into();
        self.output.extend(format!("{message}\n").bytes());
    }

    fn peer_reads(&mut self) {
        if let Some(frame) = self.unread.pop_front().filter(|_| !self.is_dead) {
            self.consumed += frame.len() as u64;
            let message: Value = serde_json::from_slice(&frame).unwrap();
            self.unanswered.extend(message.get("id").is_some().then_some(message));
        }
    }

    /// `how` is 0 for busy, 1 for a refusal and 2 for no, and otherwise yes.
    fn peer_answers(&mut self, index: usize, how: u8) {
        if self.unanswered.is_empty() || self.is_dead {
            return;
        }
        let call = self.unanswered.remove(index % self.unanswered.len());
        let key = call["params"]["streamId"].as_str().map(|id| id.parse::<usize>().unwrap());
        let (is_open, is_leaving) = (call["method"] == "open", self.is_leaving);
        let data = json!({"reason": "provider_interrupted", "retryable": true});
        let (member, value) = match (how, key.map(|key| &mut self.ledgers[key])) {
            (0, _) => ("error", json!({"code": -32099, "message": "busy"})),
            (_, Some(_)) if is_open && is_leaving => ("error", json!({"code": 1, "data": data})),
            (_, Some(ledger)) if is_open => {
                assert!(!std::mem::replace(&mut ledger.was_taken, true), "an open was run twice");
                (ledger.was_accepted, ledger.running) = (how > 2, (how > 2).then_some(0));
                match how {
                    1 => ("error", json!({"code": -32603, "message": "no"})),
                    _ => ("result", json!({"accepted": how > 2})),
                }
            }
            // As in older SDKs, a stream is unknown until its open is answered.
            (_, Some(ledger)) => {
                ledger.cancels += 1;
                ("result", json!({"cancelled": ledger.running.take().is_some()}))
            }
            (_, None) => ("result", json!({})),
        };
        let answer = json!({"id": call["id"], member: value});
        (0..=u8::from(how == 7)).for_each(|_| self.say(&answer));
    }

    fn peer_sends(&mut self, key: Key, repeats: bool) {
        let Some(ledger) = self.ledgers.get_mut(key as usize) else { return };
        let Some(seq) = ledger.running.map(|seq| seq + 1) else { return };
        ledger.running = Some(seq).filter(|seq| *seq <= CHUNKS);
        let (id, chunk) = (key.to_string(), json!({"type": "text", "text": text_of(key, seq)}));
        let (method, params) = match seq {
            ..=CHUNKS => ("chunk", json!({"streamId": id, "seq": seq, "chunk": chunk})),
            _ => ("end", json!({"streamId": id, "lastSeq": CHUNKS})),
        };
        let frame =
            json!({"method": format!("extension/provider/stream/{method}"), "params": params});
        (0..=u8::from(repeats)).for_each(|_| self.say(&frame));
    }

    /// From here on the peer answers at once, and runs only the streams that the host still wants.
    fn heal(&mut self) {
        self.connection.set_room(true);
        for _ in 0..self.ledgers.len() + 16 {
            while !self.unread.is_empty() {
                self.peer_reads();
                self.peer_answers(0, 3);
            }
            (0..self.unanswered.len()).for_each(|_| self.peer_answers(0, 3));
            for key in 0..self.ledgers.len() as Key {
                if self.ledgers[key as usize].finishes == 0 {
                    self.peer_sends(key, false);
                }
            }
            self.deliver(usize::MAX);
            self.pump();
            self.advance(Duration::from_millis(100));
        }
    }

    fn audit_streams(&self) {
        for (key, ledger) in (0..).zip(&self.ledgers) {
            let stream = self.router.stream(key).unwrap();
            let whole: Vec<_> = (1..=CHUNKS).map(|seq| text_of(key, seq)).collect();
            assert!(whole.starts_with(&ledger.read));
            if stream.outcome() == Some(&Outcome::Complete) {
                assert!(ledger.read == whole && ledger.was_accepted && ledger.cancels == 0);
            }
            if *stream.open_state() == OpenState::Unsent {
                assert!(!ledger.was_taken, "an open that the peer took was said to be unsent");
            }
            // The second is for a cancel that came ahead of its stream.
            assert!(ledger.cancels <= 2);
            let may_be_forgotten = self.is_dead || self.now >= Duration::from_secs(10);
            assert!(ledger.running.is_none() || may_be_forgotten, "a model runs on");
        }
    }

    fn audit_accounts(&self) {
        assert!(self.ledgers.iter().all(|ledger| ledger.finishes == 1));
        assert!(self.requests.values().all(|settled| *settled == 1));
        assert_eq!((self.connection.slots_taken(), self.connection.load(&self.router)), (0, 0));
        assert_eq!(self.router.stats().backlog_bytes, 0);
    }
}

fn text_of(key: Key, seq: u64) -> String {
    format!("{key}.{seq}")
}
