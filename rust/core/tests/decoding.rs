//! What the decoders make of particular lines.

#[allow(dead_code, reason = "only the limits are used here")]
mod checks;

use std::time::Duration;

use seqlane_core::wire::general::{Frame, decode};
use seqlane_core::wire::{Buffers, Envelope, FrameReader};
use seqlane_core::{Failure, Router, Time};

fn frame(method: &str, params: &str) -> String {
    let method = format!("extension/provider/stream/{method}");
    format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{"streamId":"s",{params}}}}}"#)
}

fn bare_failure() -> Failure {
    Failure::of_provider(false, "no")
}

fn details(fields: &str) -> Failure {
    let line = frame("end", &format!(r#""lastSeq":0,"error":"no",{fields}"#));
    match decode(&line, &mut Buffers::default()).0 {
        Frame::End { end, .. } => *end.failure.unwrap(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn an_end_carries_the_details_of_its_error() {
    let retry_after = Some(Duration::from_millis(1500));
    let expected =
        Failure { code: "rate_limit".into(), status: Some(429), retry_after, ..bare_failure() };
    assert_eq!(details(r#""code":"rate_limit","status":429,"retryAfter":1.5"#), expected);
    assert_eq!(details(r#""retryAfter":0"#).retry_after, Some(Duration::ZERO));
}

#[test]
fn malformed_details_are_ignored() {
    for fields in [
        r#""code":429,"status":"429","retryAfter":"1""#,
        r#""code":{},"status":429.0,"retryAfter":-1"#,
        r#""code":null,"status":65965,"retryAfter":1e999"#,
        r#""status":-1,"retryAfter":[1]"#,
        r#""type":1,"param":[],"body":{},"public":"yes""#,
        r#""status":true,"retryAfter":true"#,
    ] {
        assert_eq!(details(fields), bare_failure(), "{fields}");
    }
}

#[test]
fn other_messages_come_with_their_envelope() {
    let line = r#"{"error":null, "result": {"a":[1]} ,"id":7,"jsonrpc":"2.0"}"#;
    let result = Some(&br#"{"a":[1]}"#[..]);
    let answer = Envelope { id: Some(b"7"), method: None, params: None, result, error: None };
    assert_eq!(decode(line, &mut Buffers::default()), (Frame::Rpc(answer), None));

    let line = r#"{"jsonrpc":"2.0","method":"a\/b","params":{"seq":"x"}}"#;
    let (method, params) = (Some("a/b".into()), Some(&br#"{"seq":"x"}"#[..]));
    let notification = Envelope { id: None, method, params, result: None, error: None };
    assert_eq!(decode(line, &mut Buffers::default()), (Frame::Rpc(notification), None));
}

#[test]
fn an_id_that_cannot_be_echoed_is_null() {
    let huge = "9".repeat(5000);
    let kept = [r#""a\n""#, "-3", "null"].map(|id| (id, id));
    let dropped = ["1.5", "1e2", "true", "[1]", "{}", &huge].map(|id| (id, "null"));
    for (id, expected) in kept.into_iter().chain(dropped) {
        let (line, mut buffers) = (format!(r#"{{"jsonrpc":"2.0","id":{id}}}"#), Buffers::default());
        let Frame::Rpc(envelope) = decode(&line, &mut buffers).0 else { panic!("{line}") };
        assert_eq!(envelope.id, Some(expected.as_bytes()));
    }
}

#[test]
fn a_broken_frame_names_its_stream_wherever_it_breaks() {
    let whole = frame("chunk", r#""seq":1,"chunk":{"type":"text","text":"abc"}"#);
    let after_id = whole.find(r#","seq""#).unwrap();
    let cut = (after_id..whole.len()).map(|len| whole[..len].to_owned());
    for line in cut.chain([whole.replace(r#","params""#, r#" "params""#), whole.repeat(2)]) {
        let mut buffers = Buffers::default();
        let (frame, _) = decode(&line, &mut buffers);
        assert!(matches!(frame, Frame::Bad { id, .. } if id == "s"), "{line}");
    }
}

#[test]
fn deep_nesting_in_any_field_does_not_overflow_the_stack() {
    let open = r#"[{"a":"#.repeat(50_000);
    let deep = format!("{open}0{}", "}]".repeat(50_000));
    let mut buffers = Buffers::default();
    let line = frame("chunk", &format!(r#""seq":1,"chunk":{{"text":{deep},"type":"new"}}"#));
    assert!(matches!(decode(&line, &mut buffers).0, Frame::Chunk { .. }));
    let line = format!(r#"{{"jsonrpc":"2.0","result":{open}"#);
    assert_eq!(decode(&line, &mut buffers).0, Frame::Noise);
}

#[test]
fn a_chunk_uses_as_much_credit_as_its_line_has_bytes() {
    let chunk = format!(r#""seq":1,"chunk":{{"type":"text","text":"{}"}}"#, "x".repeat(1000));
    let chunk = frame("chunk", &chunk);
    for line in [format!("{chunk}\n"), format!("{chunk}\r\n"), format!("\u{feff} {chunk} \r\n")] {
        let mut router = Router::new(checks::roomy_limits());
        checks::open_accepted(&mut router, 0, "s");
        let limit = router.control_flow(0, Some(2000)).unwrap();
        FrameReader::default().feed(line.as_bytes(), &mut router, Time::ZERO, |_, _| panic!());
        router.pop(0, |_| ()).unwrap();
        assert_eq!(router.grant(0), Some(limit + line.len() as u64));
    }
}
