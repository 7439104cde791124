//! Properties of the parsers, the writer and the dialects that hold for any bytes.

use seqlane_core::http::sse::{BadStream, Parser, write_chunk, write_event};
use seqlane_core::http::{
    BadBody, BodyDecoder, BodyEnd, BodyOutcome, CheckedBody, ContentReader, Decoded, Dialect,
    ResponseParser, ResponsePart,
};
use seqlane_core::{Chunk, Kind, Usage};

const ROOMY: usize = 1 << 20;

/// A name and its data.
pub type Event = (String, String);

fn event_of(chunk: &Chunk<'_>) -> Event {
    let (name, data) = chunk.name_and_text();
    (name.into(), data.into())
}

pub fn parse<'a>(
    pieces: impl Iterator<Item = &'a [u8]>,
    limit: usize,
) -> (Vec<Event>, Option<BadStream>) {
    let (mut parser, mut events) = (Parser::new(limit), Vec::new());
    for piece in pieces {
        parser.push(piece);
        loop {
            match parser.advance() {
                Ok(true) => events.push(event_of(&parser.take_event())),
                Ok(false) => break,
                Err(fault) => return (events, Some(fault)),
            }
        }
    }
    (events, None)
}

#[derive(Debug, PartialEq)]
pub struct Decoding {
    pub events: Vec<Event>,
    pub outcome: BodyOutcome,
    pub usage: Option<Usage>,
}

/// Takes at most `pace` chunks after each piece, as a stream with little credit would.
pub fn decode<'a>(
    mut decoder: BodyDecoder,
    pieces: impl Iterator<Item = &'a [u8]>,
    end: BodyEnd,
    pace: usize,
) -> Decoding {
    let mut events = Vec::new();
    let mut take = |decoder: &mut BodyDecoder, count| {
        for _ in 0..count {
            let Decoded::Chunk(chunk) = decoder.step() else { break };
            events.push(event_of(&chunk));
        }
    };
    for piece in pieces {
        decoder.push(piece);
        take(&mut decoder, pace);
    }
    decoder.end_body(end);
    take(&mut decoder, usize::MAX);
    let outcome = match decoder.step() {
        // How much has come after a stray line depends on the pieces.
        Decoded::Over(BodyOutcome::Stray(_)) => BodyOutcome::Stray(Vec::new()),
        Decoded::Over(outcome) => outcome.clone(),
        step => panic!("a body that has ended left {step:?}"),
    };
    Decoding { events, outcome, usage: decoder.take_usage() }
}

pub fn decode_whole(dialect: Dialect, body: &[u8], end: BodyEnd) -> Decoding {
    decode(BodyDecoder::new(dialect, true, ROOMY), [body].into_iter(), end, 0)
}

/// The standard's rules, on a whole body that has only the standard's fields.
fn parse_naively(body: &[u8]) -> Vec<Event> {
    let body = String::from_utf8_lossy(body).replace("\r\n", "\n").replace('\r', "\n");
    let (mut events, mut name, mut data) = (Vec::new(), "", Vec::new());
    let mut lines = body.strip_prefix('\u{FEFF}').unwrap_or(&body).split('\n');
    lines.next_back();
    for line in lines {
        let field = line.trim_ascii_start();
        let (field, value) = field.split_once(':').unwrap_or((field, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field {
            "event" => name = value,
            "data" => data.push(value),
            "error" => (name, ()) = ("error", data.push(value)),
            _ if line.is_empty() => {
                events.extend((!data.is_empty()).then(|| (name.into(), data.join("\n"))));
                (name, data) = ("", Vec::new());
            }
            _ => {}
        }
    }
    events
}

pub fn parser_agrees_with_the_standard(body: &[u8]) {
    let ((events, fault), expected) = (parse([body].into_iter(), ROOMY), parse_naively(body));
    assert!(expected.starts_with(&events));
    assert!(fault.is_some() || events == expected);
    for limit in [1, 24, ROOMY] {
        assert_eq!(parse(body.chunks(1), limit), parse([body].into_iter(), limit));
    }
}

pub fn text_is_read_back_as_it_was_written(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let name = text.split(['\r', '\n']).next().unwrap_or_default();
    let mut out = Vec::new();
    write_event(&mut out, name, &text, None::<u8>);
    write_chunk(&mut out, Chunk::plain(Kind::Text, &*text), None::<u8>);
    let (events, None) = parse([&out[..]].into_iter(), usize::MAX) else { panic!("a fault") };
    let [event, (kind, data)] = &events[..] else { panic!("{events:?}") };
    assert_eq!(*event, (name.into(), text.replace("\r\n", "\n").replace('\r', "\n")));
    assert!(kind == "text" && !data.contains(['\n', '\u{85}', '\u{2028}', '\u{2029}']));
    assert_eq!(serde_json::from_str::<serde_json::Value>(data).unwrap()["text"], *text);
}

pub fn decoder_gives_a_prefix_however_it_is_fed(body: &[u8]) {
    let mut sent = parse_naively(&[body, b"\n\n"].concat());
    let is_filler = |data: &str| matches!(data, "" | "null") || data.starts_with(':');
    sent.retain(|(_, data)| !is_filler(data.trim()));
    for (dialect, end) in Dialect::ALL.into_iter().flat_map(|dialect| {
        [BodyEnd::Orderly, BodyEnd::Closed, BodyEnd::Broken].map(|end| (dialect, end))
    }) {
        let whole = decode_whole(dialect, body, end);
        assert!(sent.starts_with(&whole.events));
        let last = whole
            .events
            .iter()
            .position(|(name, data)| dialect.is_last_event(&Chunk::event(name, data)));
        assert!(last.is_none_or(|at| at + 1 == whole.events.len()));
        assert!(last.is_none() || whole.outcome == BodyOutcome::Complete);
        assert_eq!(
            decode(BodyDecoder::new(dialect, true, ROOMY), body.chunks(1), end, usize::MAX),
            whole
        );
        assert_eq!(decode(BodyDecoder::new(dialect, true, ROOMY), body.chunks(70), end, 1), whole);

        let answer = decode(BodyDecoder::new(dialect, false, ROOMY), body.chunks(70), end, 1);
        let text = (answer.outcome == BodyOutcome::Complete).then(|| String::from_utf8_lossy(body));
        assert_eq!(answer.events, Vec::from_iter(text.map(|text| (String::new(), text.into()))));
    }
}

pub fn a_request_changes_only_in_its_model(body: &[u8]) {
    let read = CheckedBody::read(body);
    // serde_json refuses some valid JSON, such as a lone surrogate.
    let Ok(mut expected) = serde_json::from_slice::<serde_json::Value>(body) else { return };
    let Some(members) = expected.as_object_mut() else {
        return assert_eq!(read, Err(BadBody::NotAnObject));
    };
    members.insert("model".into(), "new\"".into());
    if !(expected["stream"].is_boolean() || expected["stream"].is_null()) {
        return assert_eq!(read, Err(BadBody::UnclearStream));
    }
    let read = read.unwrap();
    assert_eq!(read.is_streamed, expected["stream"] == true);
    assert_eq!(
        serde_json::from_slice(&read.with_model(body, "new\"").concat()).ok(),
        Some(expected)
    );
}

/// The typed chunks of `events`, without the ids that are made up at random.
fn content_of(dialect: Dialect, events: &[Event]) -> Vec<String> {
    let (mut reader, mut chunks) = (ContentReader::new(dialect), Vec::new());
    for (name, data) in events {
        reader.read(name, data, |chunk| {
            let extras = chunk.extras.unwrap_or_default();
            let counts = (extras.signature, extras.arg_chars);
            chunks.push(format!("{:?} {:?} {counts:?}", chunk.kind, chunk.text));
        });
    }
    chunks.extend(reader.finish_calls().map(|(call, _)| call.name + &call.arguments));
    chunks
}

/// An event is read by the shape of the last one if it can be. Spaces after its data, which differ
/// from one event to the next, rule that out and change nothing else.
pub fn a_familiar_shape_reads_as_a_parse_does(body: &[u8]) {
    let events = parse_naively(body);
    let pad = |(at, (name, data)): (usize, &Event)| (name.clone(), data.clone() + &" ".repeat(at));
    let padded: Vec<Event> = events.iter().enumerate().map(pad).collect();
    for dialect in Dialect::ALL {
        assert_eq!(content_of(dialect, &events), content_of(dialect, &padded));
        let [plain, padded] = [&events, &padded].map(|events| {
            let mut body = Vec::new();
            events.iter().for_each(|(name, data)| write_event(&mut body, name, data, None::<u8>));
            let Decoding { events, outcome, usage } =
                decode_whole(dialect, &body, BodyEnd::Orderly);
            (events.len(), std::mem::discriminant(&outcome), usage)
        });
        assert_eq!(plain, padded);
    }
}

/// The status, the body, and whether the response is complete or damaged.
pub fn read_response<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> (u16, Vec<u8>, Option<bool>) {
    let (mut parser, mut status, mut body) = (ResponseParser::default(), 0, Vec::new());
    for mut piece in pieces {
        loop {
            match parser.next(&mut piece) {
                Ok(Some(ResponsePart::Head(head))) => status = head.status,
                Ok(Some(ResponsePart::Body(bytes))) => body.extend(bytes),
                Ok(None) => break,
                Err(_) => return (status, body, None),
            }
        }
    }
    (status, body, Some(parser.is_complete()))
}

pub fn a_response_reads_the_same_however_it_is_split(bytes: &[u8]) {
    const CHUNKED: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
    for start in [&b""[..], b"HTTP/1.1 200 OK\r\n", CHUNKED] {
        let response = [start, bytes].concat();
        assert_eq!(read_response(response.chunks(1)), read_response([&response[..]].into_iter()));
    }
    let mut response = CHUNKED.to_vec();
    for chunk in bytes.split_inclusive(|byte| *byte == b'\n').chain([&b""[..]]) {
        response.extend([format!("{:x}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    assert_eq!(read_response(response.chunks(7)), (200, bytes.to_vec(), Some(true)));
}

pub fn all_hold(body: &[u8]) {
    parser_agrees_with_the_standard(body);
    text_is_read_back_as_it_was_written(body);
    decoder_gives_a_prefix_however_it_is_fed(body);
    a_familiar_shape_reads_as_a_parse_does(body);
    a_response_reads_the_same_however_it_is_split(body);
    a_request_changes_only_in_its_model(body);
}
