//! Server-sent events and the dialects' outcomes: split at every byte, cut at every byte, and
//! seeded properties.

#[path = "checks/http.rs"]
mod checks;
mod seeded;

use checks::{decode, decode_whole, parse};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use seqlane_core::http::sse::BadStream;
use seqlane_core::http::{BodyDecoder, BodyEnd, BodyOutcome, Dialect};

/// A whole reply in each of `Dialect::ALL`.
const REPLIES: [&str; 5] = [
    include_str!("../../fuzz/seeds/chat.sse"),
    include_str!("../../fuzz/seeds/responses.sse"),
    include_str!("../../fuzz/seeds/messages.sse"),
    include_str!("../../fuzz/seeds/vercel.sse"),
    include_str!("../../fuzz/seeds/ag-ui.sse"),
];

#[test]
fn a_reply_is_complete_with_any_line_end_and_any_split() {
    for (dialect, reply) in Dialect::ALL.into_iter().zip(REPLIES) {
        let whole = decode_whole(dialect, reply.as_bytes(), BodyEnd::Broken);
        assert_eq!(whole.outcome, BodyOutcome::Complete);
        assert_eq!(whole.events.len(), reply.matches("data:").count());
        let total_tokens = if dialect == Dialect::Vercel { 0 } else { 7 };
        assert_eq!(whole.usage.as_ref().map(|usage| usage.total_tokens), Some(total_tokens));
        for line_end in ["\n", "\r\n", "\r"] {
            let body = format!("\u{FEFF}{}", reply.replace('\n', line_end)).into_bytes();
            for at in 0..body.len() {
                let pieces = [&body[..at], &body[at..]].into_iter();
                let decoded =
                    decode(BodyDecoder::new(dialect, true, 500), pieces, BodyEnd::Broken, 9);
                assert_eq!(decoded, whole);
            }
        }
    }
}

#[test]
fn no_cut_is_complete() {
    for (dialect, reply) in Dialect::ALL.into_iter().zip(REPLIES) {
        let finish_at = [r#""tool_calls"}]}"#, "end_turn", "finishReason"]
            .into_iter()
            .find_map(|word| reply.find(word));
        for at in 0..reply.trim_end().len() {
            let outcome = |end| decode_whole(dialect, &reply.as_bytes()[..at], end).outcome;
            assert_eq!(outcome(BodyEnd::Broken), BodyOutcome::Cut, "at {at}");
            if finish_at.is_none_or(|finish_at| at <= finish_at) {
                assert_eq!(outcome(BodyEnd::Orderly), BodyOutcome::Cut, "at {at}");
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
    assert_eq!(fault("x"), Some(BadStream::TooLarge));
    assert_eq!(fault("data: x\n"), Some(BadStream::TooLarge));
    assert_eq!(fault(": ping\n\ndata: x\n\n"), None);
}

#[test]
fn replaced_bytes_that_pass_the_limit_are_one_fault_however_they_are_split() {
    let body = b"event:\xff\xff\xff\xff\n{";
    for size in [1, body.len()] {
        assert_eq!(parse(body.chunks(size), 9).1, Some(BadStream::TooLarge));
        assert_eq!(parse(body.chunks(size), 10).1, Some(BadStream::Stray));
    }
}

#[test]
fn a_large_event_is_whole_wherever_its_characters_are_split() {
    let data = format!("{{{}", "é中😀<".repeat(20_000));
    let body = format!("data: {data}\ndata:{data}\nevent: late\n\ndata: next\n\n").into_bytes();
    let expected = [("late".into(), format!("{data}\n{data}")), (String::new(), "next".into())];
    for size in [1, 4099, 70_001, body.len()] {
        assert_eq!(parse(body.chunks(size), body.len()), (expected.to_vec(), None));
        assert_eq!(parse(body.chunks(size), 2 * data.len()).1, Some(BadStream::TooLarge));
    }
}

#[test]
fn a_response_is_framed_as_its_head_says() {
    let read = |text: &str| checks::read_response([text.as_bytes()].into_iter());
    let ok = |rest: &str| read(&format!("HTTP/1.1 100 Go\r\n\r\nHTTP/1.1 200 OK\r\n{rest}"));
    let body = |is_complete| (200, b"ab".to_vec(), is_complete);
    assert_eq!(ok("Content-Length: 2\r\n\r\nabc"), body(Some(true)));
    assert_eq!(ok("Content-Length: 3\r\n\r\nab"), body(Some(false)));
    assert_eq!(ok("\r\nab"), body(Some(false)));
    let chunked =
        |rest: &str| ok(&format!("Content-Length: 1\nTransfer-Encoding: Chunked\n\n{rest}"));
    assert_eq!(chunked("1 ;a=b\na\n01\r\nb\r\n0\r\nX: y\r\n\r\n"), body(Some(true)));
    for damaged in ["2\r\nabc\r\n", "2\r\nab\r\nzz\r\n", "2\r\nab\r\n10000000000000000\r\n"] {
        assert_eq!(chunked(damaged), body(None));
    }
    for head in
        ["HTTP/1.1 000 X", "HTTP/1.1 600 X", "HTTP/1.1 200 OK\nContent-Length: 1, 2", "SSH-2"]
    {
        assert_eq!(read(&format!("{head}\n\n")), (0, Vec::new(), None), "{head}");
    }
}

/// Events that have one shape in each dialect, with any values in the places that may vary.
fn events_of_one_shape() -> impl Strategy<Value = Vec<u8>> {
    let shapes = [
        r#"{"p":#,"choices":[{"index":0,"delta":{"content":@},"logprobs":#}],"usage":#}"#,
        r#"{"choices":[{"delta":{"reasoning":@,"reasoning_content":#},"finish_reason":@}]}"#,
        r#"{"choices":[{"delta":{"tool_calls":[{"id":@,"function":{"name":"f","arguments":#}}]}}]}"#,
        r#"{"type":"response.output_text.delta","sequence_number":#,"delta":@,"error":#}"#,
        r#"{"type":"content_block_delta","index":#,"delta":{"text":@,"partial_json":#}}"#,
        r#"{"type":"text-delta","id":#,"delta":@,"providerMetadata":#}"#,
        r#"{"type":"tool-input-available","toolCallId":@,"toolName":"f","input":#,"providerExecuted":#}"#,
        r#"{"type":"finish","finishReason":@,"messageMetadata":#}"#,
        r#"{"type":"TEXT_MESSAGE_CHUNK","timestamp":#,"delta":@}"#,
        r#"{"type":"TOOL_CALL_CHUNK","toolCallId":#,"toolCallName":#,"delta":@}"#,
    ];
    let texts = [
        r#""a""#,
        r#""b\n""#,
        r#""\ud83d""#,
        r#""\ude00""#,
        r#""{""#,
        r#""abort""#,
        r#""error""#,
        r#""""#,
    ];
    let others =
        ["null", "1", "{}", r#"{"output_tokens":2}"#, r#""x""#, r#""}""#, "NaN", "1,", " 2"];
    let values = (select(texts.to_vec()), select(others.to_vec()), 0..4usize);
    (select(shapes.to_vec()), vec(values, 0..8)).prop_map(|(shape, values)| {
        let fill = |(text, other, count): (&str, &str, usize)| {
            let data = shape.replace('@', text).replacen('#', other, count).replace('#', "null");
            format!("data: {data}\n\n").into_bytes()
        };
        values.into_iter().flat_map(fill).collect()
    })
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
        "data: {\"type\":\"abort\"}\n\n",
        "data: {\"type\":\"RUN_ERROR\",\"code\":\"cancelled\"}\n\n",
    ];
    let fragment = prop_oneof![
        4 => select(events).prop_map(Vec::from),
        4 => select(damage.to_vec()).prop_map(Vec::from),
        1 => vec(any::<u8>(), 1..3),
    ];
    vec(fragment, 0..9).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(seeded::config(600))]

    #[test]
    fn any_body_is_parsed_written_and_decoded_faithfully(body in fragments()) {
        checks::all_hold(&body);
    }

    #[test]
    fn an_event_means_the_same_whether_or_not_its_shape_is_familiar(body in events_of_one_shape()) {
        checks::a_familiar_shape_reads_as_a_parse_does(&body);
    }

    #[test]
    fn any_request_changes_only_in_its_model(
        members in vec((select(&["model", r"mod\u0065l", "stream", "a"][..]), select(&["true", " 1.50 ", r#"{"model":[]}"#][..])), 0..5),
    ) {
        let members: Vec<_> = members.iter().map(|(key, value)| format!("\"{key}\":{value}")).collect();
        checks::a_request_changes_only_in_its_model(format!(" {{{}}}", members.join(",")).as_bytes());
    }
}
