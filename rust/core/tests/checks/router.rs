use std::collections::BTreeSet;
use std::time::Duration;

use seqlane_core::{
    Chunk, End, Event, Extras, Interruption, Key, Kind, Limits, Outcome, Readiness, Router, Time,
};

/// What was sent to a stream and what its reader got.
#[derive(Default)]
struct Ledger {
    sent: BTreeSet<u64>,
    clean_ends: BTreeSet<u64>,
    read: String,
    waiting: bool,
    finishes: u32,
}

/// Plays `script` as operations on four streams under tight limits. Whatever happens, a reader
/// gets an exact prefix, success means the whole reply, and the budgets hold and balance.
pub fn streams_stay_honest(script: &[u8]) {
    let Some((&[window, stream_budget, total_budget, queue], script)) = script.split_first_chunk()
    else {
        return;
    };
    let limits = Limits {
        window: 1 + u64::from(window % 16),
        max_stream_bytes: 1 + usize::from(stream_budget).pow(2) * 2,
        max_total_bytes: 1 + usize::from(total_budget).pow(2) * 3,
        max_queued_chunks: (queue < 16).then_some(queue.into()),
        idle_timeout: Some(Duration::from_secs(5)),
        ..super::roomy_limits()
    };
    let (mut router, mut now) = (Router::new(limits.clone()), Time::ZERO);
    let mut ledgers: [Ledger; 4] = Default::default();
    for key in 0..4 {
        router.open(key, &key.to_string(), now).unwrap();
        router.start_idle(key, now);
    }
    for &[operation, argument] in script.as_chunks().0 {
        let key = Key::from(operation % 4);
        play(&mut router, key, &mut ledgers[key as usize], operation / 4, argument, &mut now);
        audit(&mut router, &mut ledgers, &limits);
    }

    router.disconnect(Interruption::Disconnected("".into()), now);
    audit(&mut router, &mut ledgers, &limits);
    for (key, ledger) in (0..).zip(&mut ledgers) {
        while read(&mut router, key, ledger, true) {}
        let stream = router.stream(key).unwrap();
        let delivered = stream.delivered();
        assert_eq!(ledger.read, (1..=delivered).map(text_of).collect::<String>());
        assert!((1..=delivered).all(|seq| ledger.sent.contains(&seq)));
        assert!(
            stream.outcome() != Some(&Outcome::Complete) || ledger.clean_ends.contains(&delivered)
        );
        assert_eq!((stream.readiness(), ledger.finishes), (Readiness::Over, 1));
    }
    assert_eq!((router.stats().backlog_bytes, router.expire(now)), (0, None));
}

fn play(
    router: &mut Router,
    key: Key,
    ledger: &mut Ledger,
    verb: u8,
    argument: u8,
    now: &mut Time,
) {
    let id = key.to_string();
    let near_next =
        (router.stream(key).unwrap().stats().chunks + u64::from(argument % 8)).saturating_sub(1);
    match verb {
        0..40 => {
            let seq = if argument == u8::MAX { u64::MAX } else { near_next };
            ledger.sent.insert(seq);
            router.route_chunk(id.as_bytes(), seq, chunk_of(seq), 0, *now);
        }
        40..54 => _ = read(router, key, ledger, argument.is_multiple_of(2)),
        54..58 => {
            let end = End { last_seq: near_next, interrupted: argument > 240, ..End::default() };
            ledger.clean_ends.extend((!end.interrupted).then_some(end.last_seq));
            router.route_end(id.as_bytes(), end, *now);
        }
        58..62 => {
            *now += Duration::from_millis(u64::from(argument) * 8);
            router.excuse(Duration::from_millis(if verb == 58 { 500 } else { 0 }), *now);
            router.expire(*now);
        }
        62 => router.abort(key, Interruption::Cancelled.into(), *now),
        _ => router.route_bad_frame(id.as_bytes(), "scripted", *now),
    }
}

fn read(router: &mut Router, key: Key, ledger: &mut Ledger, merge: bool) -> bool {
    let popped = router.pop(key, merge, |chunk| ledger.read += &chunk.text).is_some();
    ledger.waiting = router.poll(key) == Readiness::Waiting;
    popped
}

fn audit(router: &mut Router, ledgers: &mut [Ledger], limits: &Limits) {
    for event in router.take_events() {
        let (Event::Readable(key) | Event::Finished { key, .. }) = event;
        ledgers[key as usize].waiting = false;
        ledgers[key as usize].finishes += u32::from(event != Event::Readable(key));
    }
    let mut total = 0;
    for (key, ledger) in (0..).zip(ledgers) {
        let stream = router.stream(key).unwrap();
        assert!(!ledger.waiting || stream.readiness() == Readiness::Waiting, "a lost wake-up");
        assert!(stream.backlog_bytes() <= limits.max_stream_bytes);
        total += stream.backlog_bytes();
    }
    assert_eq!(router.stats().backlog_bytes, total);
    assert!(total <= limits.max_total_bytes);
}

fn text_of(seq: u64) -> String {
    format!("é{seq};").repeat([1, 0, 3, 40, 1, 1, 7000][(seq % 7) as usize])
}

fn chunk_of(seq: u64) -> Chunk<'static> {
    let kind = if seq % 5 == 1 { Kind::Reasoning } else { Kind::Text };
    let extras = Extras { arg_chars: u64::from(seq % 6 == 4), ..Extras::default() };
    Chunk::from_wtf8(kind, text_of(seq).as_bytes(), extras)
}
