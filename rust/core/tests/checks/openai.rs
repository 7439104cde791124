//! Properties of the JSON tree, and of the translation of a chat completion, for any bytes.

use seqlane_core::json::{self, Json, Reader};
use seqlane_core::openai::{AnswerHead, DeltaReader, DeltaWriter, Reply, completion};
use seqlane_core::{Chunk, Kind};
use serde_json::Value;

const HEAD: AnswerHead<'_> = AnswerHead { id: "id", created: 1, model: b"m" };

pub fn written(json: &Json<'_>) -> String {
    let mut out = Vec::new();
    json.write(&mut out);
    String::from_utf8(out).unwrap()
}

/// The tree takes what the reader does, and writes what serde_json reads as the same value.
pub fn a_tree_keeps_its_value(text: &str) {
    let (tree, mut reader) = (Json::parse(text), Reader::new(text));
    assert_eq!(tree.is_ok(), reader.skip().and_then(|_| reader.end()).is_ok());
    let Ok(tree) = tree else { return };
    let compact = written(&tree);
    assert!(!compact.contains('\n'));
    assert_eq!(Json::parse(&compact), Ok(tree.into_owned()));
    if let Ok(value) = serde_json::from_str::<Value>(text) {
        assert_eq!(serde_json::from_str::<Value>(&compact).unwrap(), value);
    }
}

/// The chunks of a reply whose events have this data, unless it fails.
pub fn read<'a>(events: impl Iterator<Item = &'a str>) -> Option<Vec<Chunk<'static>>> {
    let (mut reader, mut chunks) = (DeltaReader::new(1 << 20, true), Vec::new());
    let mut keep = |chunk: Chunk<'_>| {
        chunks.push(Chunk { text: chunk.text.into_owned().into(), ..chunk });
    };
    for data in events {
        reader.read(data, &mut keep).ok()?;
    }
    reader.finish(None, keep).ok()?;
    Some(chunks)
}

/// Whatever reply is read can be written whole, and as events of JSON that have all of its text.
pub fn a_reply_that_is_read_can_be_written(body: &str) {
    let Some(chunks) = read(data_of(body)) else { return };
    let texts = |kind| chunks.iter().filter(move |chunk| chunk.kind == kind);
    let text = String::from_iter(texts(Kind::Text).map(|chunk| &*chunk.text));

    let (whole_text, null) = (Json::<()>::from(&*text), &Json::Null);
    let events = Vec::from_iter(texts(Kind::Event).map(|chunk| chunk.name_and_text().1.into()));
    let reply = Reply {
        text: &whole_text,
        reasoning: null,
        signature: null,
        tool_calls: Vec::new(),
        usage: None,
        events: &events,
        finish_reason: "",
    };
    let choices = completion(&reply, &HEAD).into_object().take("choices");
    assert_eq!(choices.into_objects().filter(|choice| choice.has("message")).count(), 1);

    let mut writer = DeltaWriter::new(&HEAD);
    if chunks.iter().try_for_each(|chunk| writer.write(chunk)).is_err() {
        return;
    }
    writer.finish(None, true);
    let sent = str::from_utf8(&writer.events).unwrap().strip_suffix("data: [DONE]\n\n").unwrap();
    let mut sent_text = Vec::<u8>::new();
    for data in data_of(sent) {
        let event: Json<'_> = Json::parse(data).unwrap();
        for mut choice in event.into_object().take("choices").into_objects() {
            sent_text.extend(choice.take("delta").into_object().get("content").text());
        }
    }
    assert_eq!(sent_text, text.as_bytes());
}

pub fn data_of(body: &str) -> impl Iterator<Item = &str> {
    body.lines().filter_map(|line| line.strip_prefix("data: "))
}

pub fn all_hold(bytes: &[u8]) {
    let body = json::lossy(bytes);
    data_of(&body).chain([&*body]).for_each(a_tree_keeps_its_value);
    a_reply_that_is_read_can_be_written(&body);
}
