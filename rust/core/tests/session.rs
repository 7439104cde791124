//! A sidecar's session: what it answers, and that no stream waits for something that has come.

mod seeded;

use std::collections::BTreeMap;

use proptest::prelude::*;
use seqlane_core::serve::{
    Duty, Identity, Open, OutgoingChunk, QueueLimits, ReplyEvent, Session, SessionLimits,
    ShuffledText, Unsent,
};
use seqlane_core::wire::rpc::{CANCEL, CATALOG, CREDIT, INITIALIZE, INITIALIZED, SHUTDOWN};
use seqlane_core::wire::{HostMessage, RequestBody};
use seqlane_core::{Failure, Key, Kind, Time};
use serde_json::{Value, json};

const MAX_QUEUE_BYTES: usize = 1 << 20;

/// A session with the host's end of it, and the event loop that its owner would run.
struct Sidecar {
    session: Session,
    now: Time,
    is_congested: bool,
    written: Vec<String>,
    write_at: Option<Time>,
    /// The events that concern a provider.
    events: Vec<ReplyEvent>,
}

impl Sidecar {
    fn new() -> Self {
        let queues =
            QueueLimits { max_stream_bytes: MAX_QUEUE_BYTES, max_total_bytes: MAX_QUEUE_BYTES };
        let limits = SessionLimits { max_frame_bytes: 5000, max_streams: 50, queues };
        let session = Session::new(Identity { name: b"p".into(), version: b"1".into() }, limits);
        let (written, events) = Default::default();
        Self { session, now: Time::ZERO, is_congested: false, written, write_at: None, events }
    }

    /// A sidecar that has shaken hands with a seqlane host, or else with a Go host.
    fn ready(has_extensions: bool) -> Self {
        let mut sidecar = Self::new();
        sidecar.call(INITIALIZE, hello(if has_extensions { "seqlane/1" } else { "providers" }));
        let names = ["options", "metadata", "errors", "credit", "events"];
        sidecar
            .notify(INITIALIZED, json!({"seqlane": {"extensions": names, "maxFrameBytes": 1000}}));
        sidecar
    }

    /// The answer's result, or the reason for which the request is refused.
    fn call(&mut self, method: &str, params: Value) -> Value {
        match self.session.handle(&message(Some("1"), method, params), self.now) {
            Ok(Some(Duty::ListProviders(listing))) => {
                self.session.list_providers("1", &listing, b"[]", self.now);
            }
            Ok(Some(Duty::ShutDown)) => self.session.answer_shutdown(self.now),
            Ok(_) => {}
            Err(refusal) => return refusal.reason.into(),
        }
        self.run();
        self.frames().rfind(|frame| frame["id"] == 1).unwrap_or_default()["result"].take()
    }

    fn notify(&mut self, method: &str, params: Value) {
        assert!(matches!(self.session.handle(&message(None, method, params), self.now), Ok(None)));
    }

    fn grant(&mut self, stream_id: &str, limit: u64) {
        self.notify(CREDIT, json!({"streamId": stream_id, "limit": limit}));
    }

    fn open(&mut self, stream_id: &str, credit: Option<u64>) -> Result<Key, &'static str> {
        let stream_id = stream_id.as_bytes();
        let open = Open { stream_id, seq_base: 1, credit, number: None, unknown_provider: None };
        self.session.open("2", open, self.now).map_err(|refusal| refusal.reason)
    }

    fn push(&mut self, key: Key, text: &str) -> Result<(), Unsent> {
        self.session.replies.push(key, plain(text), self.now).map(drop)
    }

    /// Turns the loop, and lets time pass, until the session asks for nothing more.
    fn run(&mut self) {
        loop {
            while let Some(event) = self.session.replies.poll_event() {
                match event {
                    ReplyEvent::WatchTurn => _ = self.session.replies.outbox.watch_turn(),
                    ReplyEvent::WriteAt(time) => self.write_at = Some(time),
                    other => self.events.push(other),
                }
            }
            if self.session.replies.outbox.is_watching_turn() {
                self.session.replies.outbox.turned();
            } else if let Some(time) = self.write_at.take() {
                self.now = self.now.max(time);
                self.session.replies.period_ended();
            } else {
                return;
            }
            self.write();
        }
    }

    fn write(&mut self) {
        let replies = &mut self.session.replies;
        if !self.is_congested {
            replies.outbox.take(self.now, |data| {
                let lines = str::from_utf8(data).unwrap().split_inclusive('\n');
                self.written.extend(lines.map(str::to_owned));
                data.len()
            });
        }
        replies.written(self.is_congested, self.now);
        replies.share_turn(self.now);
    }

    fn frames(&self) -> impl DoubleEndedIterator<Item = Value> {
        self.written.iter().map(|line| serde_json::from_str(line).unwrap())
    }

    /// A stream's seqs as they were written, its text in order, and its end if that has come.
    fn stream(&self, stream_id: &str) -> (Vec<u64>, String, Option<Value>) {
        let params = self.frames().map(|mut frame| frame["params"].take());
        let mut params: Vec<_> = params.filter(|params| params["streamId"] == stream_id).collect();
        let end = params.pop_if(|last| last.get("lastSeq").is_some());
        let seqs: Vec<_> = params.iter().map(|chunk| chunk["seq"].as_u64().unwrap()).collect();
        let texts = params.iter().map(|chunk| chunk["chunk"]["text"].as_str().unwrap());
        let ordered: BTreeMap<_, _> = seqs.iter().copied().zip(texts).collect();
        assert!(ordered.keys().copied().eq(1..=ordered.len() as u64));
        assert!(end.as_ref().is_none_or(|end| end["lastSeq"] == ordered.len()));
        (seqs, ordered.into_values().collect(), end)
    }
}

fn message(id: Option<&str>, method: &str, params: Value) -> HostMessage<()> {
    let body = RequestBody::Call { method: method.into(), params: params.to_string() };
    HostMessage { id: id.map(Into::into), body }
}

fn hello(capability: &str) -> Value {
    let manifest = json!({"capabilities": [7, capability]});
    json!({"protocolVersion": "2", "protocolId": "reasonix.extension.v2", "manifest": manifest})
}

fn plain(text: &str) -> OutgoingChunk<'_> {
    OutgoingChunk { kind: Kind::Text, text: text.as_bytes(), is_utf8: true, extras: None }
}

#[test]
fn only_the_hello_and_a_shutdown_are_answered_before_the_handshake_is_complete() {
    let mut sidecar = Sidecar::new();
    sidecar.notify(INITIALIZED, json!({}));
    assert_eq!(sidecar.call(CATALOG, json!({})), "protocol_error");
    assert_eq!(sidecar.call(INITIALIZE, json!([])), "invalid_params");
    assert_eq!(sidecar.call(INITIALIZE, json!({"protocolVersion": 2})), "protocol_error");
    assert_eq!(sidecar.call(INITIALIZE, json!({"protocolVersion": "2"})), "unsupported_version");
    assert_eq!(sidecar.call(INITIALIZE, hello("seqlane/1"))["seqlane"]["maxFrameBytes"], 5000);
    assert_eq!(sidecar.call(CATALOG, json!({})), "protocol_error");
    assert_eq!(sidecar.call(SHUTDOWN, json!({})), json!({"accepted": true}));
}

#[test]
fn extensions_that_the_hello_did_not_offer_are_not_in_force() {
    let mut sidecar = Sidecar::ready(false);
    assert!(sidecar.session.replies.outbox.is_paced() && !sidecar.session.takes_binary_frames());
    let key = sidecar.open("s", Some(0)).unwrap();
    assert!(!sidecar.session.replies.is_paused(key));
}

#[test]
fn the_key_of_an_ended_stream_never_reaches_the_next_one() {
    let mut sidecar = Sidecar::ready(true);
    let old = sidecar.open("s", None).unwrap();
    assert_eq!(sidecar.call(CANCEL, json!({"streamId": "s"})), json!({"cancelled": true}));
    let new = sidecar.open("s", None).unwrap();
    assert!(matches!(sidecar.push(old, "late"), Err(Unsent::Ended)));
    sidecar.session.replies.end_after_backlog(old, None, sidecar.now);
    assert!(sidecar.session.replies.is_live(new));
    assert_eq!(sidecar.events, [ReplyEvent::Cancelled(old)]);
}

#[test]
fn a_failure_that_waits_behind_the_queue_outlasts_its_providers_cancellation() {
    let mut sidecar = Sidecar::ready(true);
    let key = sidecar.open("s", Some(0)).unwrap();
    sidecar.push(key, "a").unwrap();
    sidecar.session.replies.end_after_backlog(
        key,
        Some(Failure::of_provider(false, "no")),
        sidecar.now,
    );
    sidecar.session.replies.end_at_once(key, Some(Failure::of_provider(true, "")), sidecar.now);
    sidecar.run();
    assert!(!sidecar.session.replies.is_all_sent());
    sidecar.grant("s", 1);
    sidecar.run();
    let (_, text, end) = sidecar.stream("s");
    assert_eq!((&*text, &end.unwrap()["error"]), ("a", &json!("no")));
    assert!(sidecar.session.replies.is_all_sent());
}

#[test]
fn a_queued_chunk_that_no_frame_can_hold_keeps_its_stream_from_a_clean_end() {
    let mut sidecar = Sidecar::ready(true);
    let (key, large) = (sidecar.open("s", Some(0)).unwrap(), "x".repeat(2000));
    let event = OutgoingChunk { kind: Kind::Event, ..plain(&large) };
    sidecar.session.replies.push(key, event, sidecar.now).unwrap();
    sidecar.push(key, "never").unwrap();
    sidecar.session.replies.end_after_backlog(key, None, sidecar.now);
    sidecar.grant("s", 10_000);
    sidecar.run();
    assert!(matches!(sidecar.events[0], ReplyEvent::Failed(failed, _) if failed == key));
    assert_eq!(sidecar.stream("s"), (vec![], String::new(), None));
}

#[test]
fn a_group_is_shuffled_with_repeats_only_if_its_credit_covers_all_of_it() {
    let text = "aé🙂".repeat(2000);
    for (credit, is_shuffled) in [(u64::MAX, true), (1, false)] {
        let mut sidecar = Sidecar::ready(true);
        let (key, mut rest) = (sidecar.open("s", Some(credit)).unwrap(), text.as_bytes());
        while !rest.is_empty() {
            let group = ShuffledText::first_of(rest, 5);
            sidecar.session.replies.send_shuffled(key, group, sidecar.now).unwrap();
            rest = &rest[group.bytes()..];
        }
        sidecar.grant("s", 1 << 40);
        sidecar.run();
        let (seqs, received, _) = sidecar.stream("s");
        let has_repeats = seqs.len() as u64 > *seqs.iter().max().unwrap();
        assert_eq!((!seqs.is_sorted(), has_repeats), (is_shuffled, is_shuffled));
        assert_eq!(received, text);
    }
}

proptest! {
    #![proptest_config(seeded::config(48))]

    /// Even streams push, and odd ones yield and wait, while grants and a full pipe come and go.
    #[test]
    fn every_stream_is_woken_and_arrives_whole(
        has_extensions: bool,
        steps in prop::collection::vec((0..20usize, 0..12u8, 1..1500usize), 0..300),
    ) {
        let mut sidecar = Sidecar::ready(has_extensions);
        let ids: Vec<_> = (0..20).map(|stream| stream.to_string()).collect();
        let keys: Vec<_> = ids.iter().map(|id| sidecar.open(id, Some(500)).unwrap()).collect();
        let (mut given, mut waiting) = (vec![String::new(); 20], Vec::new());
        for (stream, action, size) in steps {
            let (key, text) = (keys[stream], char::from(b'a' + action).to_string().repeat(size));
            match action {
                0 => sidecar.grant(&ids[stream], 4 * size as u64),
                1 => sidecar.run(),
                2 => {
                    sidecar.is_congested ^= true;
                    sidecar.write();
                }
                _ if stream % 2 == 0 => {
                    sidecar.push(key, &text).unwrap();
                    given[stream] += &text;
                }
                _ if !waiting.contains(&key) => {
                    prop_assert!(sidecar.session.replies.resume(key, sidecar.now));
                    let next = sidecar.session.replies.send(key, plain(&text), sidecar.now);
                    waiting.extend(next.unwrap().wait.map(|_| key));
                    given[stream] += &text;
                }
                _ => {}
            }
            waiting.retain(|&key| !sidecar.events.contains(&ReplyEvent::Woken(key)));
            sidecar.events.clear();
        }
        for &key in keys.iter().step_by(2) {
            sidecar.session.replies.end_after_backlog(key, None, sidecar.now);
        }
        ids.iter().for_each(|id| sidecar.grant(id, 1 << 40));
        sidecar.is_congested = false;
        sidecar.write();
        sidecar.run();
        prop_assert!(waiting.iter().all(|&key| sidecar.events.contains(&ReplyEvent::Woken(key))));
        keys.iter().for_each(|&key| sidecar.session.replies.end_after_backlog(key, None, sidecar.now));
        sidecar.run();
        prop_assert!(sidecar.session.replies.is_all_sent());
        for (id, given) in ids.iter().zip(given) {
            let (seqs, text, end) = sidecar.stream(id);
            prop_assert!(seqs.is_sorted() && end.is_some());
            prop_assert_eq!(text, given);
        }
    }
}
