//! Properties of the event parser, the writer and the relay that hold for any body.

use seqlane_core::http::dialect::{
    BadBody, BodyDecoder, BodyEnd, BodyOutcome, Dialect, Step, prepare,
};
use seqlane_core::http::sse::{Fault, Parser, write_chunk, write_event};
use seqlane_core::{Chunk, Kind, Usage};

pub const DIALECTS: [Dialect; 3] = [Dialect::Chat, Dialect::Responses, Dialect::Messages];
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
) -> (Vec<Event>, Option<Fault>) {
    let (mut parser, mut events) = (Parser::new(limit), Vec::new());
    for piece in pieces {
        parser.push(piece);
        loop {
            match parser.advance() {
                Ok(true) => events.push(event_of(&parser.event())),
                Ok(false) => break,
                Err(fault) => return (events, Some(fault)),
            }
        }
    }
    (events, None)
}

#[derive(Debug, PartialEq)]
pub struct Relayed {
    pub events: Vec<Event>,
    pub verdict: BodyOutcome,
    pub usage: Option<Usage>,
}

/// Takes at most `pace` chunks after each piece, as a stream with little credit would.
pub fn relay<'a>(
    mut relay: BodyDecoder,
    pieces: impl Iterator<Item = &'a [u8]>,
    end: BodyEnd,
    pace: usize,
) -> Relayed {
    let mut events = Vec::new();
    let mut take = |relay: &mut BodyDecoder, count| {
        for _ in 0..count {
            let Step::Chunk(chunk) = relay.step() else { break };
            events.push(event_of(&chunk));
        }
    };
    for piece in pieces {
        relay.push(piece);
        take(&mut relay, pace);
    }
    relay.end_body(end);
    take(&mut relay, usize::MAX);
    let verdict = match relay.step() {
        // How much has come after a stray line depends on the pieces.
        Step::Over(BodyOutcome::Stray(_)) => BodyOutcome::Stray(Vec::new()),
        Step::Over(verdict) => verdict.clone(),
        step => panic!("a body that has ended left {step:?}"),
    };
    Relayed { events, verdict, usage: relay.take_usage() }
}

pub fn relay_whole(dialect: Dialect, body: &[u8], end: BodyEnd) -> Relayed {
    relay(BodyDecoder::new(dialect, true, ROOMY), [body].into_iter(), end, 0)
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
    write_event(&mut out, name, &text, None);
    write_chunk(&mut out, &Chunk::plain(Kind::Text, &*text), None);
    let (events, None) = parse([&out[..]].into_iter(), usize::MAX) else { panic!("a fault") };
    let [event, (kind, data)] = &events[..] else { panic!("{events:?}") };
    assert_eq!(*event, (name.into(), text.replace("\r\n", "\n").replace('\r', "\n")));
    assert!(kind == "text" && !data.contains(['\n', '\u{85}', '\u{2028}', '\u{2029}']));
    assert_eq!(serde_json::from_str::<serde_json::Value>(data).unwrap()["text"], *text);
}

pub fn relay_gives_a_prefix_however_it_is_fed(body: &[u8]) {
    let sent = parse_naively(&[body, b"\n\n"].concat());
    for (dialect, end) in DIALECTS.into_iter().flat_map(|dialect| {
        [BodyEnd::Orderly, BodyEnd::Closed, BodyEnd::Broken].map(|end| (dialect, end))
    }) {
        let whole = relay_whole(dialect, body, end);
        assert!(sent.starts_with(&whole.events));
        assert_eq!(
            relay(BodyDecoder::new(dialect, true, ROOMY), body.chunks(1), end, usize::MAX),
            whole
        );
        assert_eq!(relay(BodyDecoder::new(dialect, true, ROOMY), body.chunks(70), end, 1), whole);

        let answer = relay(BodyDecoder::new(dialect, false, ROOMY), body.chunks(70), end, 1);
        let text = (answer.verdict == BodyOutcome::Complete).then(|| String::from_utf8_lossy(body));
        assert_eq!(answer.events, Vec::from_iter(text.map(|text| (String::new(), text.into()))));
    }
}

pub fn a_request_changes_only_in_its_model(body: &[u8]) {
    let prepared = prepare(body, Some("new\""));
    // serde_json refuses some valid JSON, such as a lone surrogate.
    let Ok(mut expected) = serde_json::from_slice::<serde_json::Value>(body) else { return };
    let Some(members) = expected.as_object_mut() else {
        return assert_eq!(prepared, Err(BadBody::NotAnObject));
    };
    members.insert("model".into(), "new\"".into());
    if !(expected["stream"].is_boolean() || expected["stream"].is_null()) {
        return assert_eq!(prepared, Err(BadBody::UnclearStream));
    }
    let prepared = prepared.unwrap();
    assert_eq!(prepared.asks_to_stream, expected["stream"] == true);
    assert_eq!(serde_json::from_slice(&prepared.rewritten.unwrap()).ok(), Some(expected));
}

pub fn all_hold(body: &[u8]) {
    parser_agrees_with_the_standard(body);
    text_is_read_back_as_it_was_written(body);
    relay_gives_a_prefix_however_it_is_fed(body);
    a_request_changes_only_in_its_model(body);
}
