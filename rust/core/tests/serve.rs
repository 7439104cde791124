//! The sidecar's rules: when frames are written, who waits, and what a host then reads.

mod seeded;

use proptest::prelude::*;
use seqlane_core::serve::{Next, Outbox, OutgoingChunk, Sender, TooLarge, Wait};
use seqlane_core::{Extras, Failure, Kind, Time};
use serde_json::Value;

const MAX_FRAME_BYTES: usize = 8 << 20;

/// An outbox, its clock, and the frames that were written, each with its time.
struct Wire {
    outbox: Outbox,
    now: Time,
    written: Vec<(Time, String)>,
}

impl Wire {
    fn new(max_frame_bytes: usize) -> Self {
        Self { outbox: Outbox::new(max_frame_bytes), now: Time::ZERO, written: Vec::new() }
    }

    fn paced() -> Self {
        let mut wire = Self::new(MAX_FRAME_BYTES);
        wire.outbox.pace();
        wire
    }

    fn send(&mut self, sender: &mut Sender, text: &str) -> Next {
        self.send_chunk(sender, plain(Kind::Text, text)).unwrap()
    }

    fn send_chunk(
        &mut self,
        sender: &mut Sender,
        chunk: OutgoingChunk<'_>,
    ) -> Result<Next, TooLarge> {
        let next = sender.send(&mut self.outbox, chunk, self.now)?;
        if next.write {
            self.write();
        }
        Ok(next)
    }

    fn end(&mut self, sender: &mut Sender, failure: Option<Failure>) {
        sender.end(&mut self.outbox, failure, self.now);
        self.write();
        while self.release() {}
    }

    fn write(&mut self) {
        self.outbox.take(self.now, |data| {
            let lines = str::from_utf8(data).unwrap().split_inclusive('\n');
            self.written.extend(lines.map(|line| (self.now, line.to_owned())));
            data.len()
        });
    }

    /// Waits for the pace once, if anything is waiting for it.
    fn release(&mut self) -> bool {
        let Some(time) = self.outbox.next_release() else { return false };
        self.now = self.now.max(time);
        self.write();
        true
    }

    fn params(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str::<Value>(line).unwrap()["params"].take();
        self.written.iter().map(|(_, line)| parse(line)).collect()
    }

    /// A stream's chunks, after checking that they are numbered from 1 and followed by its end.
    fn chunks(&self, stream_id: &str) -> Vec<Value> {
        let mut frames = self.params();
        frames.retain(|params| params["streamId"] == stream_id);
        assert_eq!(frames.pop().unwrap()["lastSeq"], frames.len());
        assert!(frames.iter().zip(1..).all(|(params, seq)| params["seq"] == seq));
        frames.into_iter().map(|mut params| params["chunk"].take()).collect()
    }
}

fn plain(kind: Kind, text: &str) -> OutgoingChunk<'_> {
    OutgoingChunk { kind, text: text.as_bytes(), is_utf8: true, extras: None }
}

fn stream(credit: Option<u64>) -> Sender {
    Sender::new(b"s", 1, credit, None)
}

fn text_of(chunks: &[Value], kind: &str) -> String {
    let of_kind = chunks.iter().filter(|chunk| chunk["type"] == kind);
    of_kind.filter_map(|chunk| chunk["text"].as_str()).collect()
}

#[test]
fn frames_are_gathered_up_to_128_kib() {
    let (mut wire, mut sender) = (Wire::new(MAX_FRAME_BYTES), stream(None));
    let text = "x".repeat(50 << 10);
    let writes = [(); 4].map(|()| wire.send(&mut sender, &text).write);
    assert_eq!(writes, [false, false, true, false]);
}

#[test]
fn the_turn_is_watched_once() {
    let (mut wire, mut sender) = (Wire::new(MAX_FRAME_BYTES), stream(None));
    for _ in 0..2 {
        assert!(wire.send(&mut sender, "a").watch_turn && wire.outbox.watch_turn());
        assert!(!wire.send(&mut sender, "a").watch_turn && !wire.outbox.watch_turn());
        wire.outbox.turned();
    }
}

#[test]
fn a_stream_gives_up_the_loop_when_its_share_is_used() {
    let (mut wire, mut sender) = (Wire::new(MAX_FRAME_BYTES), stream(None));
    sender.resume(&wire.outbox, 4, wire.now);
    wire.now += Time::from_micros(249);
    assert_eq!(wire.send(&mut sender, "a").wait, None);
    wire.now += Time::from_micros(1);
    assert_eq!(wire.send(&mut sender, "a").wait, Some(Wait::Turn));

    sender.resume(&wire.outbox, 4, wire.now);
    assert_eq!(wire.send(&mut sender, &"x".repeat(64 << 10)).wait, Some(Wait::Turn));
}

#[test]
fn a_stream_that_awaits_between_its_chunks_never_waits_for_a_turn() {
    let (mut wire, mut sender) = (Wire::new(MAX_FRAME_BYTES), stream(None));
    for _ in 0..10 {
        assert_eq!(wire.send(&mut sender, "a").wait, None);
        wire.outbox.turned();
        wire.now += Time::from_millis(20);
    }
}

#[test]
fn a_full_pipe_stops_a_stream_after_one_chunk() {
    let (mut wire, mut sender) = (Wire::new(MAX_FRAME_BYTES), stream(None));
    wire.outbox.set_congested(true);
    let next = wire.send(&mut sender, "a");
    assert_eq!((next.write, next.wait), (false, Some(Wait::Turn)));
}

#[test]
fn a_chunk_larger_than_the_window_passes_and_the_end_is_free() {
    let (mut wire, mut sender) = (Wire::new(MAX_FRAME_BYTES), stream(Some(1)));
    assert_eq!(wire.send(&mut sender, "first").wait, None);
    wire.end(&mut sender, None);
    assert_eq!(text_of(&wire.chunks("s"), "text"), "first");
}

#[test]
fn a_chunk_costs_its_frame_with_the_line_feed() {
    let (mut wire, mut sender) = (Wire::new(MAX_FRAME_BYTES), stream(Some(1)));
    wire.send(&mut sender, "a");
    wire.write();
    let cost = wire.written[0].1.len() as u64;
    assert_eq!(wire.send(&mut sender, "b").wait, Some(Wait::Credit));
    let grants = [cost, 0, cost, cost + 1].map(|limit| sender.grant(&mut wire.outbox, limit));
    assert_eq!(grants, [false, false, false, true]);
}

#[test]
fn a_signature_goes_with_the_last_piece_and_a_tool_call_is_never_split() {
    let (mut wire, mut sender) = (Wire::new(400), stream(None));
    let (text, extras) =
        ("🙂".repeat(200), Extras { signature: "sig".into(), ..Extras::default() });
    let signed = OutgoingChunk { extras: Some(&extras), ..plain(Kind::Reasoning, &text) };
    wire.send_chunk(&mut sender, signed).unwrap();
    let refused = wire.send_chunk(&mut sender, plain(Kind::ToolCall, &text));
    assert_eq!(refused, Err(TooLarge { kind: Kind::ToolCall, max_frame_bytes: 400 }));
    wire.end(&mut sender, None);

    let chunks = wire.chunks("s");
    assert_eq!(text_of(&chunks, "reasoning"), text);
    let signed: Vec<bool> = chunks.iter().map(|chunk| chunk["signature"] == "sig").collect();
    assert_eq!(signed, [false, false, false, true]);
}

#[test]
fn an_error_is_cut_to_fit_the_frame_limit() {
    let (mut wire, mut sender) = (Wire::new(300), stream(None));
    wire.end(&mut sender, Some(Failure::of_provider(false, "é".repeat(5000))));
    assert!(wire.written[0].1.len() <= 300);
    assert!(wire.params()[0]["error"].as_str().unwrap().starts_with("éé"));
}

#[test]
fn text_that_waits_for_the_pace_is_merged_up_to_64_kib() {
    let (mut wire, mut sender) = (Wire::paced(), stream(None));
    let waits = (0..32 + 16_385).filter_map(|_| wire.send(&mut sender, "xxxx").wait);
    assert_eq!(waits.filter(|&wait| wait == Wait::Pace).count(), 1);
    wire.end(&mut sender, None);
    let sizes: Vec<_> =
        wire.chunks("s").iter().map(|c| c["text"].as_str().unwrap().len()).collect();
    assert_eq!(sizes[31..], [4, 64 << 10, 4]);
}

#[test]
fn an_answer_goes_before_the_frames_that_wait_for_the_pace() {
    let (mut wire, mut sender) = (Wire::paced(), stream(None));
    for _ in 0..40 {
        wire.send(&mut sender, "");
    }
    wire.write();
    wire.outbox.answer(|out| out.extend(b"{}\n"), wire.now);
    wire.end(&mut sender, None);
    assert_eq!(wire.written[32], (Time::from_millis(8), "{}\n".to_owned()));
}

fn texts() -> impl Strategy<Value = String> {
    let repeats = prop_oneof![20 => 1..3usize, 1 => 1..2000usize];
    ("[a\"\\\\\n\0é🙂]{0,6}", repeats).prop_map(|(text, repeats)| text.repeat(repeats))
}

proptest! {
    #![proptest_config(seeded::config(32))]

    /// Grants come in any order, and the stream may be ended while it waits.
    #[test]
    fn a_stream_sends_exactly_what_its_credit_allows(
        first_limit in 0..500u64,
        steps in prop::collection::vec((texts(), 0..5000u64), 0..30),
    ) {
        let (mut wire, mut sender) = (Wire::new(1000), stream(Some(first_limit)));
        let (mut yielded, mut limit, mut waiting) = (String::new(), first_limit, false);
        for (text, grant) in steps {
            if waiting {
                limit = limit.max(grant);
                waiting = !sender.grant(&mut wire.outbox, grant);
            } else {
                yielded += &text;
                waiting = wire.send(&mut sender, &text).wait == Some(Wait::Credit);
            }
            wire.write();
            let costs = || wire.written.iter().map(|(_, line)| line.len() as u64);
            prop_assert!(costs().all(|cost| cost <= 1000));
            prop_assert!(!waiting || costs().sum::<u64>() >= limit);
            prop_assert!(costs().count() == 0 || costs().rev().skip(1).sum::<u64>() < limit);
        }
        wire.end(&mut sender, None);
        let received = text_of(&wire.chunks("s"), "text");
        prop_assert!(yielded.starts_with(&received) && (waiting || received == yielded));
    }

    #[test]
    fn a_paced_connection_keeps_its_rate_and_every_reply(
        steps in prop::collection::vec((0..3usize, 0..4u8, texts(), 0..200u64), 0..200),
    ) {
        let mut wire = Wire::paced();
        let ids = ["a", "b", "c"];
        let mut senders = ids.map(|id| Sender::new(id.as_bytes(), 1, None, None));
        let mut yielded = ids.map(|_| [String::new(), String::new()]);
        for (stream, kind, text, micros) in steps {
            wire.now += Time::from_micros(micros);
            let (sender, reasoning) = (&mut senders[stream], usize::from(kind == 0));
            yielded[stream][reasoning] += &text;
            let chunk = plain([Kind::Text, Kind::Reasoning][reasoning], &text);
            if wire.send_chunk(sender, chunk).unwrap().wait == Some(Wait::Pace) {
                while sender.awaited_ticket() >= Some(wire.outbox.next_ticket()) {
                    prop_assert!(wire.release());
                }
            }
        }
        for ((id, sender), yielded) in ids.iter().zip(&mut senders).zip(yielded) {
            wire.end(sender, None);
            let chunks = wire.chunks(id);
            prop_assert_eq!([text_of(&chunks, "text"), text_of(&chunks, "reasoning")], yielded);
        }
        let mut spent = 0;
        for (time, line) in &wire.written {
            prop_assert!(spent < 32 * (time.as_millis() as usize / 8 + 1));
            spent += 1 + line.len() / 4096;
        }
    }
}
