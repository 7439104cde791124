//! Random JSON and frames, valid and damaged.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};

/// Pieces of a JSON string.
const VALID: &[&str] = &[
    "a",
    "n",
    "t",
    "u",
    "some plain words ",
    "é",
    "数据",
    "🙂",
    "한글",
    "\u{7f}",
    r"\n",
    r"\t",
    r#"\""#,
    r"\\",
    r#"\\\"\\n\\\\"#,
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
/// Pieces that may break the JSON that they are put in.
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
    b"]",
    b":",
    b"-",
    b".",
    b"e",
    b"\0",
    b"",
    b"{",
    b",",
    b" ",
    b"0",
    b"99999999999999999999",
    br#","seq":2"#,
];

const SCALARS: &[&str] = &[
    "null",
    "true",
    "false",
    "0",
    "-0",
    "1",
    "-7",
    "429",
    "2.0",
    "0.25",
    "1e3",
    "-1.5E-2",
    "1e999",
    "9223372036854775807",
    "9223372036854775808",
    "18446744073709551616",
    r#""""#,
    r#""a""#,
    r#"" ""#,
    r#""\ud83d""#,
];

type Json = BoxedStrategy<String>;

/// A JSON string with its quotes, up to several SIMD blocks long.
fn string() -> Json {
    let pieces = prop_oneof![vec(select(VALID), 0..4), vec(select(VALID), 0..80)];
    pieces.prop_map(|pieces| format!("\"{}\"", pieces.concat())).boxed()
}

/// Bytes rich in whatever needs an escape, with plain runs between.
pub fn bytes() -> impl Strategy<Value = Vec<u8>> {
    let piece = prop_oneof![
        4 => select(VALID).prop_map(Vec::from),
        2 => select(DOUBTFUL).prop_map(Vec::from),
        1 => vec(any::<u8>(), 0..3),
        1 => (0..100_usize).prop_map(|len| vec![b'x'; len]),
    ];
    vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}

pub fn value() -> Json {
    let scalar = prop_oneof![3 => one_of(SCALARS), 1 => string()];
    let nested = scalar.prop_recursive(4, 16, 4, |inner| {
        let key = prop_oneof![one_of(&[r#""a""#, r#""ab""#, r#""\u0061""#]), string()];
        let member = (key, select(&[":", " :\t"][..]), inner.clone());
        let member = member.prop_map(|(key, colon, value)| key + colon + &value);
        prop_oneof![
            vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(" ,"))),
            vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(", "))),
        ]
    });
    nested.boxed()
}

/// A text or reasoning frame with its keys in wire order or sorted, compact or spaced.
pub fn text_frame() -> Json {
    let params = select(
        &[
            r#""streamId":"ID","seq":SEQ,"chunk":{"type":"KIND","text":TEXT}"#,
            r#""chunk":{"text":TEXT,"type":"KIND"},"seq":SEQ,"streamId":"ID""#,
        ][..],
    );
    let values = (select(&["a", "b"][..]), 1..9_u64, select(&["text", "reasoning"][..]), string());
    let frame =
        (params, any::<bool>(), values).prop_map(|(params, spaced, (id, seq, kind, text))| {
            let method = "extension/provider/stream/chunk";
            let frame = format!(r#"{{"jsonrpc":"2.0","method":"{method}","params":{{{params}}}}}"#);
            let frame = if spaced { frame.replace(':', ": ").replace(',', ", ") } else { frame };
            let frame = frame.replace("ID", id).replace("SEQ", &seq.to_string());
            frame.replace("KIND", kind).replace("TEXT", &text)
        });
    frame.boxed()
}

/// Any message, with keys in any order. Now and then one is repeated, unknown or of a wrong type.
pub fn message() -> Json {
    let int = || one_of(&["1", "2", "3", "404"]);
    let tool_call = object(
        vec![("id", string()), ("name", string())],
        vec![("arguments", string()), ("thought_signature", string())],
    );
    let usage = object(
        vec![("promptTokens", int())],
        vec![("cacheMissTokens", int()), ("finishReason", string())],
    );
    let error = object(vec![("code", string())], vec![("message", string())]);
    let kind = |names| ("type", one_of(names));
    let chunk = prop_oneof![
        3 => object(
            vec![kind(&[r#""text""#, r#""reasoning""#, r#""tool_call""#, r#""t\u0065xt""#, r#""new""#])],
            vec![("text", string()), ("signature", string()), ("toolCall", tool_call), ("argChars", int())],
        ),
        1 => object(vec![kind(&[r#""usage""#]), ("usage", usage)], vec![]),
        1 => object(vec![kind(&[r#""error""#]), ("error", error)], vec![]),
    ];
    let id = ("streamId", one_of(&[r#""a""#, r#""b""#, r#""\u0061""#]));
    let params = object(
        vec![id, ("seq", int()), ("chunk", chunk.boxed()), ("lastSeq", int())],
        vec![
            ("error", string()),
            ("interrupted", one_of(&["true", "false"])),
            ("code", string()),
            ("status", int()),
            ("retryAfter", one_of(SCALARS)),
        ],
    );
    let method = one_of(&[
        r#""extension/provider/stream/chunk""#,
        r#""extension\/provider\/stream\/chunk""#,
        r#""extension/provider/stream/end""#,
        r#""host/ui/publish""#,
    ]);
    let version = ("jsonrpc", one_of(&[r#""2.0""#]));
    prop_oneof![
        9 => object(vec![version.clone(), ("method", method), ("params", params)], vec![]),
        1 => object(vec![version, ("id", value())], vec![("result", value()), ("error", value())]),
    ]
    .boxed()
}

pub fn damaged(json: Json) -> impl Strategy<Value = Vec<u8>> {
    (json, any::<Index>(), 0..3_usize, select(DOUBTFUL)).prop_map(|(json, at, cut, piece)| {
        let (at, mut json) = (at.index(json.len()), json.into_bytes());
        json.splice(at..json.len().min(at + cut), piece.iter().copied());
        json
    })
}

/// Lines of every sort, with any line ending or none.
pub fn traffic() -> impl Strategy<Value = Vec<u8>> {
    let other = one_of(&["", "banner", "\u{feff}{\"jsonrpc\":\"2.0\",\"id\":1,\"result\":{}}"]);
    let line = prop_oneof![
        6 => text_frame().prop_map(Vec::from),
        1 => message().prop_map(Vec::from),
        1 => damaged(text_frame()),
        2 => other.prop_map(Vec::from),
    ];
    let lines = vec((line, select(&["\n", "\n", "\n", "\r\n", ""][..])), 0..10);
    lines.prop_map(|lines| {
        lines.into_iter().flat_map(|(line, end)| [line, end.into()].concat()).collect()
    })
}

fn one_of(choices: &'static [&'static str]) -> Json {
    select(choices).prop_map(String::from).boxed()
}

fn object(required: Vec<(&'static str, Json)>, optional: Vec<(&'static str, Json)>) -> Json {
    let member = |(key, value): (&'static str, Json)| {
        value.prop_map(move |value| format!("\"{key}\":{value}")).boxed()
    };
    let known = [required.clone(), optional.clone()].concat();
    let keys: Vec<_> = known.iter().map(|(key, _)| *key).chain(["future", "id"]).collect();
    let stray = prop_oneof![
        select(known).prop_flat_map(member),
        (select(keys), value()).prop_map(|(key, value)| format!("\"{key}\" : {value}")),
    ];
    let strays = prop_oneof![3 => Just(Vec::new()), 1 => vec(stray, 1..3)];
    let optional = subsequence(optional.clone(), 0..=optional.len());
    let members = optional.prop_flat_map(move |optional| {
        required.iter().cloned().chain(optional).map(member).collect::<Vec<_>>()
    });
    let members = (members, strays).prop_map(|(members, strays)| [members, strays].concat());
    members.prop_shuffle().prop_map(|members| format!("{{{}}}", members.join(","))).boxed()
}
