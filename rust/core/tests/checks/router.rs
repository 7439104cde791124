use std::collections::BTreeSet;
use std::time::Duration;

use seqlane_core::{
    Chunk, End, Extras, Failure, Interruption, Key, Kind, Limits, Outcome, Readiness, Router,
    RouterEvent, Time, Timing,
};

/// How a stream's reader takes its chunks.
#[derive(Clone, Copy, Default, PartialEq)]
enum Style {
    #[default]
    Chunks,
    Text,
    Collect,
}

/// What was sent to a stream and what its reader got.
#[derive(Default)]
struct Ledger {
    style: Style,
    sent: BTreeSet<u64>,
    clean_ends: BTreeSet<u64>,
    read: String,
    waiting: bool,
    finishes: u32,
    /// The sender's offset, and the highest limit that it has been given.
    offset: u64,
    limit: Option<u64>,
    /// A grant is due, and the host has not got round to it.
    owed: bool,
}

/// Plays `script` as operations on four streams under tight limits. Whatever happens, a reader
/// gets an exact prefix, success means the whole reply, the budgets hold and balance, and a sender
/// is never left without credit while its reader has nothing to read.
pub fn streams_stay_honest(script: &[u8]) {
    let Some((&[window, stream_budget, total_budget, queue, read_ahead], script)) =
        script.split_first_chunk()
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
    let styles = [Style::Chunks, Style::Text, Style::Collect, Style::Chunks];
    let mut ledgers = styles.map(|style| Ledger { style, ..Ledger::default() });
    for (key, ledger) in (0..).zip(&mut ledgers) {
        super::open(
            &mut router,
            key,
            &key.to_string(),
            Timing { owner: key % 2, ..Timing::default() },
        );
        router.accept(key, now);
        if key < 3 && read_ahead < 128 {
            let window = (read_ahead < 96).then(|| usize::from(read_ahead).pow(2));
            ledger.limit = router.control_flow(key, window);
        }
    }
    for &[operation, argument] in script.as_chunks().0 {
        let key = Key::from(operation % 4);
        play(&mut router, key, &mut ledgers[key as usize], operation / 4, argument, &mut now);
        audit(&mut router, &mut ledgers, &limits);
    }

    router.disconnect(Interruption::Disconnected("".into()), now);
    audit(&mut router, &mut ledgers, &limits);
    for (key, ledger) in (0..).zip(&mut ledgers) {
        read_to_the_end(&mut router, key, ledger);
    }
    assert_eq!(router.stats().backlog_bytes, 0);
    assert_eq!([0, 1].map(|owner| router.next_deadline(owner)), [None; 2]);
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
        // Now and then the sender ignores its credit.
        0..34 if verb > 1 && ledger.limit.is_some_and(|limit| ledger.offset >= limit) => {}
        0..34 => {
            let seq = if argument == u8::MAX { u64::MAX } else { near_next };
            let cost = 100 + text_of(seq).len();
            ledger.sent.insert(seq);
            ledger.offset += cost as u64;
            router.route_chunk(id.as_bytes(), seq, chunk_of(seq), cost, *now);
        }
        34..40 if ledger.owed => {
            if let Some(limit) = router.grant(key) {
                assert!(Some(limit) > ledger.limit);
                ledger.limit = Some(limit);
            }
            ledger.owed = false;
        }
        34..52 => read(router, key, ledger),
        52 => _ = router.pause_collecting(key),
        53 if argument < 64 => router.lift_read_ahead(),
        53..58 => {
            let failure = (argument > 240).then(|| Failure::of_provider(true, "").into());
            let end = End { last_seq: near_next, failure };
            ledger.clean_ends.extend(end.failure.is_none().then_some(end.last_seq));
            router.route_end(id.as_bytes(), end, *now);
        }
        58..62 => {
            *now += Duration::from_millis(u64::from(argument) * 8);
            router.expire(key % 2, *now, *now);
        }
        62 => router.abort(key, Interruption::Cancelled.into(), *now),
        _ => router.route_bad_frame(id.as_bytes(), "scripted", *now),
    }
}

fn read(router: &mut Router, key: Key, ledger: &mut Ledger) {
    match ledger.style {
        Style::Chunks => _ = router.pop(key, |chunk| ledger.read += &chunk.text),
        Style::Text => router.pop_text(key, |text| {
            ledger.read += text;
            text.len() > 100
        }),
        Style::Collect => router.collect(key),
    }
    ledger.waiting = router.poll(key) == Readiness::Waiting;
}

fn read_to_the_end(router: &mut Router, key: Key, ledger: &mut Ledger) {
    while router.poll(key) == Readiness::Readable {
        read(router, key, ledger);
    }
    router.take_collected(key).text.drain(|piece| ledger.read += piece);
    let stream = router.stream(key).unwrap();
    let (released, is_complete) =
        (stream.stats().chunks, stream.outcome() == Some(&Outcome::Complete));
    let is_read = |seq: &u64| ledger.style == Style::Chunks || kind_of(*seq) == Kind::Text;
    let text_up_to = |last: u64| (1..=last).filter(is_read).map(text_of).collect::<String>();
    if ledger.style == Style::Text {
        assert!(text_up_to(released).starts_with(&ledger.read));
    } else {
        assert_eq!(ledger.read, text_up_to(stream.delivered()));
    }
    assert!((1..=released).all(|seq| ledger.sent.contains(&seq)));
    assert!(!is_complete || ledger.clean_ends.contains(&released));
    assert!(!is_complete || ledger.read == text_up_to(released));
    assert_eq!((stream.readiness(), ledger.finishes), (Readiness::Over, 1));
}

fn audit(router: &mut Router, ledgers: &mut [Ledger], limits: &Limits) {
    for event in router.take_events() {
        match event {
            RouterEvent::Readable(key) => ledgers[key as usize].waiting = false,
            RouterEvent::Finished(key, _) => {
                ledgers[key as usize].waiting = false;
                ledgers[key as usize].finishes += 1;
            }
            RouterEvent::CreditDue(key) => ledgers[key as usize].owed = true,
            RouterEvent::Accepted(_) | RouterEvent::Started(_) => {}
        }
    }
    let (mut total, mut total_slack) = (0, 1);
    for (key, ledger) in (0..).zip(ledgers) {
        let stream = router.stream(key).unwrap();
        let is_waiting = stream.readiness() == Readiness::Waiting;
        // The chunk that uses up a stream's credit may go over a budget.
        let slack = if ledger.limit.is_some() { 2 } else { 1 };
        total_slack = total_slack.max(slack);
        let is_paused = ledger.limit.is_some_and(|limit| ledger.offset >= limit);
        assert!(!ledger.waiting || is_waiting, "a lost wake-up");
        assert!(!(ledger.waiting && is_paused) || ledger.owed, "a deadlock");
        assert!(stream.outcome().is_some() || stream.is_paused() == is_paused);
        assert!(stream.backlog_bytes() <= slack * limits.max_stream_bytes);
        total += stream.backlog_bytes();
    }
    assert_eq!(router.stats().backlog_bytes, total);
    assert!(total <= total_slack * limits.max_total_bytes);
}

fn text_of(seq: u64) -> String {
    format!("é{seq};").repeat([1, 0, 3, 40, 1, 1, 7000][(seq % 7) as usize])
}

fn kind_of(seq: u64) -> Kind {
    if seq % 5 == 1 { Kind::Reasoning } else { Kind::Text }
}

fn chunk_of(seq: u64) -> Chunk<'static> {
    let extras = Extras { arg_chars: u64::from(seq % 6 == 4), ..Extras::default() };
    Chunk::from_wtf8(kind_of(seq), text_of(seq).as_bytes(), extras)
}
