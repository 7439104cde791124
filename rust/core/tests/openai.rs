//! The JSON tree, and the translation of chat completions: edge cases, and seeded properties.

#[path = "checks/openai.rs"]
mod checks;
mod seeded;

use checks::{data_of, read, written};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use seqlane_core::json::{Json, MAX_DEPTH, Object};
use seqlane_core::openai::Spelling;

const REPLY: &str = include_str!("../../fuzz/seeds/untyped.sse");
const ODD: [&str; 10] =
    ["null", "true", "0", "-1.5", "NaN", r#""""#, r#""\ud83d""#, "[]", "[{}]", r#"{"type":[]}"#];

fn rewritten(text: &str) -> String {
    written(&Json::parse(text).unwrap())
}

fn nested(depth: usize, inside: &str) -> String {
    ["[".repeat(depth), inside.into(), "]".repeat(depth)].concat()
}

#[test]
fn numbers_lone_surrogates_and_the_order_of_members_pass_unchanged() {
    let text = r#"{"z":[1e999,-0,0.10,123456789012345678901234567890],"a\udc00":"\ud83d"}"#;
    assert_eq!(rewritten(text), text);
}

#[test]
fn a_repeated_member_keeps_its_first_place_and_its_last_value_in_an_object_of_any_size() {
    for size in [2, 32, 33, 100] {
        let others = String::from_iter((1..size).map(|name| format!(r#","{name}":0"#)));
        let repeated = format!(r#"{{"a":1{others},"a":2}}"#);
        assert_eq!(rewritten(&repeated), format!(r#"{{"a":2{others}}}"#));
    }
}

#[test]
fn a_large_object_finds_its_members_as_it_shrinks() {
    let names = Vec::from_iter((0..40_u64).map(|count| (count.to_string(), count)));
    let mut object: Object<'_> = Object::default();
    names.iter().for_each(|(name, count)| object.set(name, *count));
    for (place, (name, count)) in names.iter().enumerate() {
        assert_eq!(object.remove(name), Json::Count(*count));
        assert!(
            names[place + 1..].iter().all(|(name, count)| *object.get(name) == (*count).into())
        );
    }
    assert!(object.is_empty());
}

#[test]
fn deep_nesting_needs_little_stack_and_ends_in_null() {
    let check = || {
        let deepest = nested(MAX_DEPTH, r#" "] [" "#);
        assert_eq!(rewritten(&deepest), nested(MAX_DEPTH, r#""] [""#));
        assert_eq!(rewritten(&nested(100_000, "1")), nested(MAX_DEPTH, "null"));
    };
    std::thread::Builder::new().stack_size(128 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_spelling_is_found_by_a_whole_domain_or_a_port() {
    let at = |host, port| Spelling::at(host, port).name;
    assert_eq!([at("api.groq.com", None), at("eu.api.groq.com", Some(443))], ["groq"; 2]);
    assert_eq!([at("notapi.groq.com", None), at("api.groq.com.test", None)], ["common"; 2]);
    assert_eq!(at("localhost", Some(11434)), "ollama");
}

#[test]
fn the_seed_is_a_reply_that_can_be_read() {
    assert!(read(data_of(REPLY)).is_some_and(|chunks| chunks.len() > data_of(REPLY).count()));
    checks::all_hold(REPLY.as_bytes());
}

/// `REPLY` with some of its members' values replaced.
fn damaged(changes: &[(Index, &str)]) -> String {
    changes.iter().fold(REPLY.into(), |mut reply: String, (place, odd)| {
        let starts = Vec::from_iter(reply.match_indices("\":").map(|(at, _)| at + 2));
        let start = *place.get(&starts);
        if let Ok(value) = seqlane_core::json::Reader::new(&reply[start..]).skip() {
            reply.replace_range(start..start + value.len(), odd);
        }
        reply
    })
}

proptest! {
    #![proptest_config(seeded::config(500))]

    #[test]
    fn a_reply_with_members_of_any_type_is_translated_or_refused(
        changes in vec((any::<Index>(), select(&ODD[..])), 1..6),
    ) {
        checks::all_hold(damaged(&changes).as_bytes());
    }
}
