//! Server-sent events and the dialects' outcomes: split at every byte, cut at every byte, and
//! seeded properties.

#[path = "checks/http.rs"]
mod checks;

use checks::{DIALECTS, parse, relay, relay_whole};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use seqlane_core::http::dialect::{BodyDecoder, BodyEnd, BodyOutcome, Dialect};
use seqlane_core::http::sse::Fault;

/// A whole reply in each of `DIALECTS`.
const REPLIES: [&str; 3] = [
    include_str!("../../fuzz/seeds/chat.sse"),
    include_str!("../../fuzz/seeds/responses.sse"),
    include_str!("../../fuzz/seeds/messages.sse"),
];

#[test]
fn a_reply_is_complete_with_any_line_end_and_any_split() {
    for (dialect, reply) in DIALECTS.into_iter().zip(REPLIES) {
        let whole = relay_whole(dialect, reply.as_bytes(), BodyEnd::Broken);
        assert_eq!(whole.verdict, BodyOutcome::Complete);
        assert_eq!(whole.events.len(), reply.matches("data:").count());
        assert_eq!(whole.usage.as_ref().map(|usage| usage.total_tokens), Some(7));
        for line_end in ["\n", "\r\n", "\r"] {
            let body = format!("\u{FEFF}{}", reply.replace('\n', line_end)).into_bytes();
            for at in 0..body.len() {
                let pieces = [&body[..at], &body[at..]].into_iter();
                let relayed =
                    relay(BodyDecoder::new(dialect, true, 500), pieces, BodyEnd::Broken, 9);
                assert_eq!(relayed, whole);
            }
        }
    }
}

#[test]
fn no_cut_is_complete() {
    for (dialect, reply) in DIALECTS.into_iter().zip(REPLIES) {
        let finish_at = reply.find(r#""tool_calls"}]}"#).filter(|_| dialect == Dialect::Chat);
        for at in 0..reply.trim_end().len() {
            let verdict = |end| relay_whole(dialect, &reply.as_bytes()[..at], end).verdict;
            assert_eq!(verdict(BodyEnd::Broken), BodyOutcome::Cut, "at {at}");
            if finish_at.is_none_or(|finish_at| at <= finish_at) {
                assert_eq!(verdict(BodyEnd::Orderly), BodyOutcome::Cut, "at {at}");
            }
        }
    }
}

#[test]
fn an_event_ended_by_cr_does_not_wait_for_the_next_byte() {
    let (events, _) = parse([&b"data: a\r\r"[..]].into_iter(), 100);
    assert_eq!(events, [(String::new(), "a".into())]);
}

#[test]
fn the_limit_is_on_an_event_and_not_on_the_stream() {
    let fault = |piece: &str| parse(std::iter::repeat_n(piece.as_bytes(), 200), 100).1;
    assert_eq!(fault("x"), Some(Fault::TooLarge));
    assert_eq!(fault("data: x\n"), Some(Fault::TooLarge));
    assert_eq!(fault(": ping\n\ndata: x\n\n"), None);
}

#[test]
fn replaced_bytes_that_pass_the_limit_are_one_fault_however_they_are_split() {
    let body = b"event:\xff\xff\xff\xff\n{";
    for size in [1, body.len()] {
        assert_eq!(parse(body.chunks(size), 10).1, Some(Fault::TooLarge));
    }
}

/// Whole events of every dialect, and pieces that damage them.
fn fragments() -> impl Strategy<Value = Vec<u8>> {
    let events: Vec<_> = REPLIES.iter().flat_map(|reply| reply.split_inclusive("\n\n")).collect();
    let damage = [
        "\n",
        "\r",
        "\r\n",
        " ",
        ":",
        "data",
        "data:",
        "event: ",
        "error: ",
        "id: 1",
        "x-y:",
        "\u{FEFF}",
        "\u{2028}",
        "<p>",
        "{",
        "}",
        r#""model":0"#,
        r#""stream":true"#,
        ",",
        "NaN",
        "data: {\"error\":\"no\"}\n\n",
    ];
    let fragment = prop_oneof![
        4 => select(events).prop_map(Vec::from),
        4 => select(damage.to_vec()).prop_map(Vec::from),
        1 => vec(any::<u8>(), 1..3),
    ];
    vec(fragment, 0..9).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_body_is_parsed_written_and_relayed_faithfully(body in fragments()) {
        checks::all_hold(&body);
    }

    #[test]
    fn any_request_changes_only_in_its_model(
        members in vec((select(&["model", r"mod\u0065l", "stream", "a"][..]), select(&["true", " 1.50 ", r#"{"model":[]}"#][..])), 0..5),
    ) {
        let members: Vec<_> = members.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
        checks::a_request_changes_only_in_its_model(format!(" {{{}}}", members.join(",")).as_bytes());
    }
}
