//! What a sidecar reads of any input.

use seqlane_core::json::{Malformed, Reader};
use seqlane_core::wire::{HostMessage, RequestBody, RequestHandler, RequestReader};
use serde_json::Value;

/// A message's method and params, or what is wrong with it.
type Content = Result<(String, String), Option<usize>>;

/// Each message, with its id.
#[derive(Debug, Default, PartialEq)]
struct Seen(Vec<(Option<String>, Content)>);

impl RequestHandler for Seen {
    type Params = String;

    fn read_params(
        &mut self,
        _: &str,
        json: &mut Reader<'_>,
        _: &str,
    ) -> Result<String, Malformed> {
        json.skip().map(Into::into)
    }

    fn handle(&mut self, HostMessage { id, body }: HostMessage<'_, String>) {
        let body = match body {
            RequestBody::Call { method, params } => Ok((method.into(), params)),
            RequestBody::NotJsonRpc => Err(None),
            RequestBody::TooLarge { bytes } => Err(Some(bytes)),
        };
        self.0.push((id.map(Into::into), body));
    }
}

fn read_requests(data: &[u8], piece: usize, limit: usize) -> Seen {
    let (mut reader, mut seen) = (RequestReader::new(limit), Seen::default());
    data.chunks(piece).chain([&b"\n"[..]]).for_each(|piece| reader.feed(piece, &mut seen).unwrap());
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
