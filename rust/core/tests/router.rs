//! What only exact times and direct access to the core can show. The rest is tested from Python.

#[allow(dead_code, reason = "only the limits are used here")]
mod checks;

use std::iter;
use std::time::Duration;

use seqlane_core::{Chunk, End, Event, Interruption, Kind, Outcome, Router, Time};

fn at(millis: u64) -> Time {
    Duration::from_millis(millis)
}

fn router_with_one_stream() -> Router {
    let mut router = Router::new(checks::roomy_limits());
    router.open(0, "a", at(0)).unwrap();
    router
}

fn send(router: &mut Router, seq: u64, text: &str, now: Time) {
    router.route_chunk(b"a", seq, Chunk::plain(Kind::Text, text), 0, now);
}

fn reason(router: &Router) -> Option<&'static str> {
    match router.stream(0).unwrap().outcome()? {
        Outcome::Interrupted(interruption) => Some(interruption.reason()),
        other => panic!("not an interruption: {other:?}"),
    }
}

fn assert_expires_at(router: &mut Router, millis: u64, expected: &str) {
    assert_eq!((router.expire(at(millis - 1)), reason(router)), (Some(at(1)), None));
    assert_eq!((router.expire(at(millis)), reason(router)), (None, Some(expected)));
}

#[test]
fn idle_time_starts_when_the_open_is_accepted() {
    let mut router = router_with_one_stream();
    send(&mut router, 1, "early", at(5));
    assert_eq!((router.expire(at(900_000)), reason(&router)), (None, None));
    router.start_idle(0, at(900_000));
    assert_expires_at(&mut router, 1_200_000, "idle");
}

#[test]
fn new_chunks_reset_idle_time_and_repeats_do_not() {
    let mut router = router_with_one_stream();
    router.start_idle(0, at(0));
    send(&mut router, 1, "released", at(100_000));
    send(&mut router, 3, "held", at(200_000));
    send(&mut router, 1, "repeat", at(250_000));
    send(&mut router, 3, "repeat", at(250_000));
    assert_expires_at(&mut router, 500_000, "idle");
}

#[test]
fn the_gap_timer_runs_from_the_first_end_whatever_follows() {
    let mut router = router_with_one_stream();
    let end = End { last_seq: 3, ..End::default() };
    router.route_end(b"a", end.clone(), at(2000));
    router.route_end(b"a", end, at(2500));
    send(&mut router, 1, "progress", at(2900));
    assert_expires_at(&mut router, 3000, "gap");
    assert_eq!(router.take_events(), [Event::Finished { key: 0, cancel: false }]);
}

#[test]
fn excused_time_does_not_count() {
    let mut router = router_with_one_stream();
    router.start_idle(0, at(0));
    assert!(!router.excuse(at(400_000), at(450_000)));
    assert_expires_at(&mut router, 700_000, "idle");
}

#[test]
fn a_deep_backlog_reads_back_whole_in_both_ways() {
    let texts: Vec<String> = (0..40_000)
        .map(|index| {
            format!("{index}é").repeat(if index % 5000 == 7 { 30_000 } else { index % 40 })
        })
        .collect();
    for merge in [false, true] {
        let mut router = router_with_one_stream();
        (1..).zip(&texts).for_each(|(seq, text)| send(&mut router, seq, text, at(0)));
        assert!(router.stats().backlog_bytes > 6 << 20);
        let read = iter::from_fn(|| router.pop(0, merge, |chunk| chunk.text.into_owned()));
        let read: Vec<String> = read.collect();
        assert!(if merge { read.concat() == texts.concat() } else { read == texts });
        assert_eq!(router.stats().backlog_bytes, 0);
    }
}

#[test]
fn removing_an_unread_stream_frees_everything() {
    let mut router = router_with_one_stream();
    router.start_idle(0, at(0));
    send(&mut router, 1, "released", at(0));
    send(&mut router, 3, "held", at(0));
    router.remove(0, at(1));
    assert_eq!((router.active(), router.stats().backlog_bytes, router.expire(at(1))), (0, 0, None));
    assert_eq!(router.take_events(), [Event::Finished { key: 0, cancel: true }]);
    router.disconnect(Interruption::Cancelled, at(2));
    assert_eq!(router.take_events(), []);
}
