//! The framer, the tuned decoder against the general one, and that against serde_json.

#![no_main]

#[allow(dead_code, reason = "each target uses its own checks")]
#[path = "../../core/tests/checks/mod.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&[piece, limit], data)) = data.split_first_chunk() else { return };
    checks::wire::splits_agree(data, 1 + usize::from(piece), 100 + 8 * usize::from(limit));
    checks::wire::framer_finds_every_line(data, 1 + usize::from(piece), 1 + usize::from(limit));
    for line in data.split_inclusive(|byte| *byte == b'\n') {
        checks::wire::tuned_agrees_or_declines(line);
        checks::wire::spelling_does_not_matter(line);
    }
    // The same bytes as a frame's text, where blind mutation would rarely put them.
    let head = concat!(
        r#"{"jsonrpc":"2.0","method":"extension/provider/stream/chunk","#,
        r#""params":{"streamId":"a","seq":1,"chunk":{"type":"text","text":""#,
    );
    checks::wire::tuned_agrees_or_declines(&[head.as_bytes(), data, br#""}}}"#].concat());
});
