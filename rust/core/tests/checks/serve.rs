//! The sidecar's half: what it reads of any input, and what a host reads of its packed frames.

use seqlane_core::json::{Malformed, Reader};
use seqlane_core::serve::{Outbox, Outgoing, Sender, Wait};
use seqlane_core::wire::{Body, Extensions, FrameReader, Request, RequestHandler, RequestReader};
use seqlane_core::{Event, Key, Kind, Outcome, Router, Time};
use serde_json::Value;

/// A message's method and params, or what is wrong with it.
type Content = Result<(String, String), Option<usize>>;

/// Each message, with its id.
#[derive(Debug, Default, PartialEq)]
struct Seen(Vec<(Option<String>, Content)>);

impl RequestHandler for Seen {
    type Params = String;

    fn read_params(&mut self, _: &str, json: &mut Reader<'_>) -> Result<String, Malformed> {
        json.skip().map(Into::into)
    }

    fn handle(&mut self, Request { id, body }: Request<'_, String>) {
        let body = match body {
            Body::Call { method, params } => Ok((method.into(), params)),
            Body::NotJsonRpc => Err(None),
            Body::TooLarge { bytes } => Err(Some(bytes)),
        };
        self.0.push((id.map(Into::into), body));
    }
}

fn read_requests(data: &[u8], piece: usize, limit: usize) -> Seen {
    let (mut reader, mut seen) = (RequestReader::new(limit), Seen::default());
    data.chunks(piece).chain([&b"\n"[..]]).for_each(|piece| reader.feed(piece, &mut seen));
    seen
}

/// Any split gives the same requests, and a line that serde_json takes for a call is that call.
pub fn requests_are_read(data: &[u8], piece: usize, limit: usize) {
    assert_eq!(read_requests(data, piece, limit), read_requests(data, usize::MAX, limit));
    for line in data.split(|byte| *byte == b'\n') {
        let Ok(Value::Object(message)) = serde_json::from_slice(line) else { continue };
        let (Some(Value::String(method)), Some("2.0")) =
            (message.get("method"), message.get("jsonrpc").and_then(Value::as_str))
        else {
            continue;
        };
        let [(id, Ok((read_method, params)))] = &read_requests(line, piece, usize::MAX).0[..]
        else {
            panic!("a call was not read");
        };
        assert_eq!((id.is_some(), read_method), (message.contains_key("id"), method));
        let absent = Value::Object(Default::default());
        let params: Value = serde_json::from_str(params).unwrap();
        assert_eq!(&params, message.get("params").unwrap_or(&absent));
    }
}

/// Plays `script` as three generators, and a pipe that takes part of each write. The host reads
/// exactly what was yielded, and both sides agree on every chunk's cost, or a stream would stall.
pub fn packed_chunks_arrive(script: &[u8]) {
    const IDS: [&str; 3] = ["a", "b\"", "c"];
    const TEXTS: [&str; 6] = ["", "a", " token", "\"\\\n", "é🙂\0", "]]}"];
    let mut outbox = Outbox::new(0);
    outbox.agree(Extensions {
        max_frame_bytes: 64 << 10,
        packed: true,
        credit: true,
        metadata: true,
    });
    let mut router = Router::new(super::roomy_limits());
    let mut senders = [0, 1, 2].map(|key: Key| {
        super::open_accepted(&mut router, key, IDS[key as usize]);
        let credit = router.control_flow(key, Some(600 << (3 * key)));
        (Sender::new(IDS[key as usize].as_bytes(), 1, credit), false)
    });
    let (mut frames, mut yielded) = (FrameReader::default(), IDS.map(|_| Vec::new()));
    let mut read = yielded.clone();
    let mut deliver = |outbox: &mut Outbox, senders: &mut [(Sender, bool); 3], most: usize| {
        outbox.take(Time::ZERO, |data| {
            let data = &data[..most.min(data.len())];
            frames.feed(data, &mut router, Time::ZERO, |_, line| panic!("{line:?}"));
            data.len()
        });
        for (key, read) in (0..).zip(&mut read) {
            read.extend(std::iter::from_fn(|| router.pop(key, |c| (c.kind, c.text.into_owned()))));
            router.poll(key);
        }
        for event in router.take_events().collect::<Vec<_>>() {
            if let Event::CreditDue(key) = event
                && let Some(limit) = router.grant(key)
            {
                let (sender, waits) = &mut senders[key as usize];
                *waits = !sender.grant(outbox, limit);
            }
        }
    };
    for &[operation, argument] in script.as_chunks().0 {
        let (stream, argument) = (usize::from(operation % 3), usize::from(argument));
        let (sender, waits) = &mut senders[stream];
        if operation >= 220 || *waits {
            deliver(&mut outbox, &mut senders, argument * argument);
            continue;
        }
        let kind = if operation % 8 == 0 { Kind::Reasoning } else { Kind::Text };
        let text = TEXTS[argument % 6].repeat(if argument > 240 { 8 * argument } else { 1 });
        let next = sender.send(
            &mut outbox,
            Outgoing { kind, text: text.as_bytes(), extras: None },
            Time::ZERO,
        );
        *waits = next.unwrap().wait == Some(Wait::Credit);
        yielded[stream].push((kind, text));
    }
    (0..3).for_each(|_| deliver(&mut outbox, &mut senders, usize::MAX));
    for (sender, waits) in &mut senders {
        assert!(!*waits, "a stream whose reader reads was never granted more");
        sender.end(&mut outbox, None, Time::ZERO);
    }
    deliver(&mut outbox, &mut senders, usize::MAX);
    assert_eq!(read, yielded);
    assert!((0..3).all(|key| router.stream(key).unwrap().outcome() == Some(&Outcome::Complete)));
}

/// Whatever a packed frame holds, it ends no stream as complete, and nothing panics.
pub fn any_packed_frame_is_survived(params: &[u8]) {
    let mut router = Router::new(super::roomy_limits());
    super::open_accepted(&mut router, 0, "a");
    for head in [r#"{"jsonrpc":"2.0","#, r#"{ "jsonrpc":"2.0","#] {
        let head = format!(r#"{head}"method":"seqlane/packed","params":[["a",1,"text","#);
        let line = [head.as_bytes(), &params[..first_line_bytes(params)], b"]]}\n"].concat();
        FrameReader::default().feed(&line, &mut router, Time::ZERO, |_, _| ());
    }
    assert_ne!(router.stream(0).unwrap().outcome(), Some(&Outcome::Complete));
}

fn first_line_bytes(data: &[u8]) -> usize {
    data.iter().take_while(|byte| **byte != b'\n').count()
}
