//! What a sidecar reads of any input.

use seqlane_core::wire::rpc::OPEN;
use seqlane_core::wire::{HostMessage, RequestBody, RequestReader};
use serde_json::Value;

/// Reads `data` in pieces. An open's params are kept as JSON text.
fn read_requests(data: &[u8], piece: usize, limit: usize) -> Vec<HostMessage<String>> {
    let mut reader = RequestReader::new(limit);
    let read = |piece| reader.feed(piece, &mut |json, _| json.skip().map(Into::into)).unwrap();
    data.chunks(piece).chain([&b"\n"[..]]).flat_map(read).collect()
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
        let [HostMessage { id, body }] = &read_requests(line, piece, usize::MAX)[..] else {
            panic!("a call was not read as one message");
        };
        let (read_method, params) = match body {
            RequestBody::Open(params) => (OPEN, params),
            RequestBody::Call { method, params } => (&**method, params),
            other => panic!("a call was read as {other:?}"),
        };
        assert_eq!((id.is_some(), read_method), (message.contains_key("id"), &**method));
        let absent = Value::Object(Default::default());
        let params: Value = serde_json::from_str(params).unwrap();
        assert_eq!(&params, message.get("params").unwrap_or(&absent));
    }
}
