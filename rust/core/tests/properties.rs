//! Seeded properties of the decoders, the framer and the router.

mod checks;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

const VALID: &[&str] = &[
    "a",
    "n",
    "t",
    "u",
    "some plain words ",
    "é",
    "数据",
    "🙂",
    "\u{7f}",
    r"\n",
    r"\t",
    r#"\""#,
    r"\\",
    r"\/",
    r"\b",
    r"\f",
    r"\r",
    r"\u0000",
    r"\u003c",
    r"\u00E9",
    r"\u6570\u636e",
    r"\ud83d\ude42",
];
const DOUBTFUL: &[&[u8]] = &[
    br"\ud83d",
    br"\ude42",
    br"\u12",
    br"\u+123",
    br"\x",
    b"\\",
    b"\"",
    b"\t",
    b"\n",
    b"\xff",
    b"\xe6\x95",
    b"\xed\xa0\xbd",
    b"}",
    b"{",
    b",",
    b" ",
    b"0",
    b"99999999999999999999",
    br#","seq":2"#,
];

/// A text or reasoning frame, in either spacing, with its keys in wire order or in any.
fn valid_frame() -> impl Strategy<Value = Vec<u8>> {
    let text = vec(select(VALID), 0..80).prop_map(|pieces| pieces.concat());
    let names = (select(&["a", "b"][..]), select(&["text", "reasoning"][..]));
    let turns = prop_oneof![Just([0; 3]), [0..6_usize, 0..6_usize, 0..6_usize]];
    (names, 1..9, text, select(&["", " "][..]), turns).prop_map(
        |((id, kind), seq, text, gap, turns)| {
            let object = |mut fields: Vec<(&str, String)>, turn: usize| {
                let len = fields.len();
                fields.rotate_left(turn % len);
                fields.swap(0, turn / 3);
                let fields = fields.iter().map(|(key, value)| format!(r#""{key}":{gap}{value}"#));
                format!("{{{}}}", fields.collect::<Vec<_>>().join(&format!(",{gap}")))
            };
            let quote = |text: &str| format!("\"{text}\"");
            let chunk = object(vec![("type", quote(kind)), ("text", quote(&text))], turns[0]);
            let params = vec![("streamId", quote(id)), ("seq", format!("{seq}")), ("chunk", chunk)];
            let method = quote("extension/provider/stream/chunk");
            let optional = [("generation", "7".into()), ("epoch", quote("e"))];
            let params = object([params, optional[..turns[1] % 3].to_vec()].concat(), turns[1]);
            object(
                vec![("jsonrpc", quote("2.0")), ("method", method), ("params", params)],
                turns[2],
            )
            .into()
        },
    )
}

fn damaged_frame() -> impl Strategy<Value = Vec<u8>> {
    (valid_frame(), any::<Index>(), 0..3_usize, select(DOUBTFUL)).prop_map(
        |(mut frame, at, cut, piece)| {
            let at = at.index(frame.len());
            frame.splice(at..frame.len().min(at + cut), piece.iter().copied());
            frame
        },
    )
}

fn traffic() -> impl Strategy<Value = Vec<u8>> {
    let end = concat!(
        r#"{"jsonrpc":"2.0","method":"extension/provider/stream/end","#,
        r#""params":{"streamId":"a","lastSeq":3}}"#,
    );
    let other =
        select(vec![end, "", "banner", "\u{feff}{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}"]);
    let line =
        prop_oneof![8 => valid_frame(), 1 => damaged_frame(), 2 => other.prop_map(Vec::from)];
    let lines = vec((line, select(&["\n", "\n", "\n", "\r\n", ""][..])), 0..16);
    lines.prop_map(|lines| {
        lines.into_iter().flat_map(|(line, end)| [line, end.into()].concat()).collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_tuned_decoder_takes_every_valid_prose_frame(frame in valid_frame()) {
        prop_assert!(checks::wire::tuned_agrees_or_declines(&frame));
    }

    #[test]
    fn the_tuned_decoder_agrees_or_declines_on_damaged_frames(frame in damaged_frame()) {
        checks::wire::tuned_agrees_or_declines(&frame);
    }

    #[test]
    fn any_split_gives_the_same_result(
        data in traffic(), piece in 1..200_usize, limit in 150..900_usize,
    ) {
        checks::wire::splits_agree(&data, piece, limit);
    }

    #[test]
    fn streams_stay_honest_under_any_operations(script in vec(any::<u8>(), 0..300)) {
        checks::router::streams_stay_honest(&script);
    }
}
