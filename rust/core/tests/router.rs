//! What only exact times and direct access to the core can show. The rest is tested from Python.

#[allow(dead_code, reason = "only the limits are used here")]
mod checks;

use std::iter;
use std::time::Duration;

use seqlane_core::{
    Chunk, End, Extras, Interruption, Kind, Limits, Outcome, ReadCounts, Router, RouterEvent,
    SenderState, Time, Timing,
};

/// A timer that a frame starts runs from the next tick.
const TICK: u64 = 250;

fn at(millis: u64) -> Time {
    Duration::from_millis(millis)
}

fn router_with_one_stream() -> Router {
    let mut router = Router::new(checks::roomy_limits());
    checks::open(&mut router, 0, "a", Timing::default());
    router
}

fn tick(router: &mut Router, millis: u64) {
    router.expire(0, at(millis), at(millis));
}

fn send(router: &mut Router, seq: u64, text: &str, now: Time) {
    router.expire(0, now, now);
    router.route_chunk(b"a", seq, Chunk::plain(Kind::Text, text), 100, now);
}

fn reason(router: &Router) -> Option<&'static str> {
    match router.stream(0).unwrap().outcome()? {
        Outcome::Interrupted(interruption) => Some(interruption.reason()),
        other => panic!("not an interruption: {other:?}"),
    }
}

fn assert_expires_at(router: &mut Router, millis: u64, expected: &str) {
    tick(router, millis - 1);
    assert_eq!(reason(router), None);
    tick(router, millis);
    assert_eq!((router.next_deadline(0), reason(router)), (None, Some(expected)));
}

fn events(router: &mut Router) -> Vec<RouterEvent> {
    router.take_events().filter(|event| !matches!(event, RouterEvent::Accepted(_))).collect()
}

#[test]
fn idle_time_starts_when_the_open_is_accepted() {
    let mut router = router_with_one_stream();
    send(&mut router, 1, "early", at(5));
    tick(&mut router, 900_000);
    router.accept(0, at(900_000));
    assert_expires_at(&mut router, 1_200_000 + TICK, "idle");
}

#[test]
fn new_chunks_reset_idle_time_and_repeats_do_not() {
    let mut router = router_with_one_stream();
    router.accept(0, at(0));
    send(&mut router, 1, "released", at(100_000));
    send(&mut router, 3, "held", at(200_000));
    send(&mut router, 1, "repeat", at(250_000));
    send(&mut router, 3, "repeat", at(250_000));
    assert_expires_at(&mut router, 500_000 + TICK, "idle");
}

#[test]
fn the_gap_timer_runs_from_the_first_end_whatever_follows() {
    let mut router = router_with_one_stream();
    let end = End { last_seq: 3, ..End::default() };
    for millis in [2000, 2500] {
        tick(&mut router, millis);
        router.route_end(b"a", end.clone(), at(millis));
    }
    send(&mut router, 1, "progress", at(2900));
    assert_expires_at(&mut router, 3000 + TICK, "gap");
    assert_eq!(events(&mut router), [RouterEvent::Finished(0, SenderState::Unknown)]);
}

#[test]
fn a_clean_end_waits_for_the_open_to_be_accepted() {
    let mut router = router_with_one_stream();
    router.route_end(b"a", End::default(), at(0));
    tick(&mut router, 60_000);
    assert_eq!(reason(&router), None);
    router.accept(0, at(60_000));
    assert_eq!(router.stream(0).unwrap().outcome(), Some(&Outcome::Complete));
}

#[test]
fn an_open_and_a_first_chunk_have_deadlines_until_they_come() {
    let timing =
        Timing { answer: Some(at(1000)), first_chunk: Some(at(2000)), ..Timing::default() };
    for (steps, millis, expected) in
        [(0, 1000, "open_timeout"), (1, 2000, "idle"), (2, 300_020 + TICK, "idle")]
    {
        let mut router = Router::new(checks::roomy_limits());
        checks::open(&mut router, 0, "a", timing);
        if steps > 0 {
            router.accept(0, at(10));
        }
        if steps > 1 {
            send(&mut router, 1, "first", at(20));
        }
        assert_expires_at(&mut router, millis, expected);
    }
}

#[test]
fn each_loop_has_its_own_time() {
    let mut router = router_with_one_stream();
    checks::open(&mut router, 1, "b", Timing { owner: 1, ..Timing::default() });
    [0, 1].into_iter().for_each(|key| router.accept(key, at(0)));
    router.expire(1, at(400_000), at(400_000));
    assert_eq!(events(&mut router), [RouterEvent::Finished(1, SenderState::Running)]);
    assert_expires_at(&mut router, 300_000 + TICK, "idle");
}

#[test]
fn credit_comes_back_by_quarters_and_a_paused_stream_is_not_idle() {
    let mut router = router_with_one_stream();
    router.accept(0, at(0));
    assert_eq!(router.control_flow(0, Some(4000)), Some(4000));
    (1..=40).for_each(|seq| send(&mut router, seq, "x", at(0)));
    assert_eq!((events(&mut router), router.grant(0)), (vec![RouterEvent::CreditDue(0)], None));
    tick(&mut router, 1_000_000);
    assert_eq!((events(&mut router), reason(&router)), (vec![], None));
    let reads = (1..).find(|_| router.pop(0, |_| ()).is_none() || router.has_events());
    assert_eq!((reads, events(&mut router)), (Some(12), vec![RouterEvent::CreditDue(0)]));
    assert_eq!((router.grant(0), router.grant(0)), (Some(5200), None));
    assert_expires_at(&mut router, 1_300_000 + TICK, "idle");
}

#[test]
fn a_lifted_window_fills_most_of_the_budget_and_never_overflows_it() {
    let mut router = Router::new(Limits { max_stream_bytes: 1 << 20, ..checks::roomy_limits() });
    checks::open_accepted(&mut router, 0, "a");
    let mut limit = router.control_flow(0, Some(4000)).unwrap();
    router.lift_read_ahead();
    for seq in 1.. {
        if events(&mut router).contains(&RouterEvent::CreditDue(0)) {
            limit = router.grant(0).unwrap_or(limit);
        }
        if (seq - 1) * 100 >= limit {
            break;
        }
        send(&mut router, seq, &"x".repeat(90), at(0));
    }
    assert!(router.stats().backlog_bytes > 850 << 10);
    assert_eq!(reason(&router), None);
}

#[test]
fn tiny_chunks_that_are_more_than_text_fit_the_budget_under_the_widest_window() {
    let mut router = Router::new(Limits { max_stream_bytes: 1 << 20, ..checks::roomy_limits() });
    checks::open_accepted(&mut router, 0, "a");
    let (limit, frame_bytes) = (router.control_flow(0, Some(usize::MAX)).unwrap(), 130);
    for seq in 1..=limit.div_ceil(frame_bytes) {
        let extras = Extras { signature: "s".into(), ..Extras::default() };
        let chunk = Chunk::from_wtf8(Kind::Reasoning, b"", extras);
        router.route_chunk(b"a", seq, chunk, frame_bytes as usize, at(0));
    }
    assert_eq!((router.stream(0).unwrap().is_paused(), reason(&router)), (true, None));
}

#[test]
fn eviction_takes_the_largest_backlog_and_not_one_that_once_was() {
    let mut router = Router::new(Limits { max_total_bytes: 10_000, ..checks::roomy_limits() });
    let mut fill = |key, id: &str, bytes| {
        checks::open_accepted(&mut router, key, id);
        router.route_chunk(id.as_bytes(), 1, Chunk::plain(Kind::Text, "x".repeat(bytes)), 0, at(0));
        (key == 1).then(|| router.pop(key, |_| ()));
    };
    [(1, "read", 9000), (0, "a", 4000), (2, "b", 3900), (3, "c", 3000)]
        .into_iter()
        .for_each(|(key, id, bytes)| fill(key, id, bytes));
    assert_eq!((reason(&router), router.stats().evicted), (Some("overflow"), 1));
}

#[test]
fn a_reader_that_loses_a_chunk_never_sees_a_clean_end() {
    let mut router = router_with_one_stream();
    send(&mut router, 1, "only", at(0));
    router.route_end(b"a", End { last_seq: 1, ..End::default() }, at(0));
    router.pop(0, |_| ());
    router.report_lost_chunks(0, ReadCounts::ONE, at(0));
    assert_eq!((reason(&router), router.stream(0).unwrap().delivered()), (Some("overflow"), 0));
}

#[test]
fn a_deep_backlog_reads_back_whole_in_both_ways() {
    let texts: Vec<String> = (0..40_000)
        .map(|index| {
            format!("{index}é").repeat(if index % 5000 == 7 { 30_000 } else { index % 40 })
        })
        .collect();
    let filled = || {
        let mut router = router_with_one_stream();
        (1..).zip(&texts).for_each(|(seq, text)| send(&mut router, seq, text, at(0)));
        assert!(router.stats().backlog_bytes > 6 << 20);
        router
    };
    let mut router = filled();
    assert!(iter::from_fn(|| router.pop(0, |chunk| chunk.text.into_owned())).eq(texts.clone()));
    assert_eq!(router.stats().backlog_bytes, 0);

    let (mut router, mut gathered) = (filled(), String::new());
    while router.stats().backlog_bytes > 0 {
        router.collect(0);
    }
    router.take_collected(0).text.drain(|piece| gathered += piece);
    assert!(gathered == texts.concat());
}

#[test]
fn removing_an_unread_stream_frees_everything() {
    let mut router = router_with_one_stream();
    router.accept(0, at(0));
    send(&mut router, 1, "released", at(0));
    send(&mut router, 3, "held", at(0));
    router.remove(0, at(1));
    assert_eq!(
        (router.active(), router.stats().backlog_bytes, router.next_deadline(0)),
        (0, 0, None)
    );
    assert_eq!(events(&mut router), [RouterEvent::Finished(0, SenderState::Running)]);
    router.disconnect(Interruption::Cancelled, at(2));
    assert_eq!(events(&mut router), []);
}
