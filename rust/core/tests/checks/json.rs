//! Compares the JSON reader and writer with serde_json.

use seqlane_core::json::{self, Malformed, Number, Reader, Scratch, Type};
use seqlane_core::repair;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

/// Both accept the same texts, and find the same values in them.
pub fn reader_agrees_with_serde_json(bytes: &[u8]) {
    let text = json::lossy(bytes);
    let expected = serde_json::from_str::<&RawValue>(&text).ok().map(RawValue::get);
    let mut reader = Reader::new(&text);
    assert_eq!(reader.skip().ok().filter(|_| reader.end().is_ok()), expected);

    // serde_json builds no value that is very deep, or has a lone surrogate or a huge number.
    let value = serde_json::from_str::<Value>(&text).ok();
    for style in [Style::Wtf8, Style::Fields] {
        let mut reader = Reader::new(&text);
        let read = read(&mut reader, style).ok().filter(|_| reader.end().is_ok());
        assert_eq!(read.is_some(), expected.is_some());
        assert!(value.is_none() || read == value, "{read:?} is not {value:?}");
    }
}

/// Any bytes stay inside one string on one line, and any WTF-8 reads back as it was.
pub fn strings_round_trip(bytes: &[u8]) {
    let written = write(bytes);
    assert!(!written.contains(&b'\n'));
    assert!(serde_json::from_str::<&RawValue>(&json::lossy(&written)).is_ok());

    let text = String::from_utf8_lossy(bytes);
    let expected = serde_json::to_vec(&text).unwrap();
    assert_eq!(write(text.as_bytes()), expected);
    assert_eq!(json::needs_escapes(&text), expected.len() > text.len() + 2);

    let wtf8 = as_wtf8(bytes);
    let written = String::from_utf8(write(&wtf8)).unwrap();
    let mut scratch = Scratch::default();
    assert_eq!(Reader::new(&written).string(&mut scratch), Ok(&*wtf8));
    assert_eq!(Reader::new(&written).text(&mut scratch), Ok(repair(&wtf8).into()));
}

/// `bytes` with a lone surrogate in place of whatever is not UTF-8.
pub fn as_wtf8(bytes: &[u8]) -> Vec<u8> {
    let mut wtf8 = Vec::new();
    for run in bytes.utf8_chunks() {
        wtf8.extend(run.valid().bytes());
        match run.invalid() {
            [] => {}
            // Two surrogates in a row would read back as a pair, unless the first is a low one.
            [byte, ..] if wtf8.last().is_some_and(|last| !last.is_ascii()) || byte % 2 == 0 => {
                wtf8.extend([0xED, 0xB0 | byte >> 4, 0x80 | byte & 0x3F]);
            }
            [byte, ..] => wtf8.extend([0xED, 0xA0 | byte >> 4, 0x80 | byte & 0x3F, b'.']),
        }
    }
    wtf8
}

fn write(bytes: &[u8]) -> Vec<u8> {
    let mut out = b"before".to_vec();
    json::write_string(&mut out, bytes);
    out.strip_prefix(b"before").unwrap().to_vec()
}

/// Which of the reader's two ways to read keys, strings and numbers is under test.
#[derive(Clone, Copy)]
enum Style {
    Wtf8,
    Fields,
}

fn read(reader: &mut Reader<'_>, style: Style) -> Result<Value, Malformed> {
    let kind = reader.peek()?;
    for other in [Type::Null, Type::Bool, Type::Number, Type::String, Type::Array, Type::Object] {
        assert_eq!(reader.is_next(other), other == kind);
    }
    Ok(match (kind, style) {
        (Type::Null, _) => reader.null().map(|()| Value::Null)?,
        (Type::Bool, _) => reader.bool()?.into(),
        (Type::Number, _) => read_number(reader)?,
        (Type::String, Style::Wtf8) => repair(reader.string(&mut Scratch::default())?).into(),
        (Type::String, Style::Fields) => reader.name(&["", "a", "2.0"])?.into(),
        (Type::Array, _) => {
            let mut items = Vec::new();
            reader.begin_array()?;
            while reader.next_item()? {
                items.push(read(reader, style)?);
            }
            items.into()
        }
        (Type::Object, _) => {
            let mut members = Map::new();
            reader.begin_object()?;
            while let Some(key) = match style {
                Style::Wtf8 => reader.next_key()?.map(|key| repair(&key)),
                Style::Fields => reader.next_field(&["a", "seq"])?.map(String::from),
            } {
                members.insert(key, read(reader, style)?);
            }
            members.into()
        }
    })
}

fn read_number(reader: &mut Reader<'_>) -> Result<Value, Malformed> {
    let mut twin = reader.clone();
    let (number, unsigned) = (reader.number(), twin.unsigned());
    assert_eq!(number.is_ok(), unsigned.is_ok());
    let (Number::Int(text) | Number::Float(text)) = number?;
    let value = serde_json::from_str(text).unwrap_or(Value::Null);
    assert_eq!(number == Ok(Number::Float(text)), text.contains(['.', 'e', 'E']));
    assert_eq!((unsigned?, twin.offset()), (value.as_u64(), reader.offset()));
    Ok(value)
}
