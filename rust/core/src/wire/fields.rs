//! Picks named fields out of JSON objects without building a tree.
//!
//! Derived deserializers do not fit the protocol: there the last of repeated keys wins, null means
//! absent, lone surrogates are no error, and a broken frame must still name its stream.

use std::borrow::Cow;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

use crate::chunk::MAX_INT;

/// A field's JSON text, or `None` if it is absent or null.
pub(super) type Field<'a> = Option<&'a str>;

/// The fields of `json` with these names, and whether it is exactly one well-formed object.
/// If it is not, the fields before the fault are still returned.
pub(super) fn pick<'a, const N: usize>(json: &'a str, names: [&str; N]) -> ([Field<'a>; N], bool) {
    let mut fields = [None; N];
    let mut parser = Deserializer::from_str(json);
    let picked = parser.deserialize_map(Picker { names: &names, fields: &mut fields });
    (fields, picked.and_then(|()| parser.end()).is_ok())
}

/// The fields of a value that has to be an object.
pub(super) fn object<'a, const N: usize>(
    json: &'a str,
    names: [&str; N],
) -> Option<[Field<'a>; N]> {
    let (fields, well_formed) = pick(json, names);
    well_formed.then_some(fields)
}

/// A string as WTF-8; empty if absent.
pub(super) fn wtf8(field: Field<'_>) -> Option<Cow<'_, [u8]>> {
    let Some(json) = field else { return Some(Cow::default()) };
    Wtf8.deserialize(&mut Deserializer::from_str(json)).ok()
}

/// A string; empty if absent.
pub(super) fn string(field: Field<'_>) -> Option<String> {
    wtf8(field).map(|text| crate::repair(&text))
}

/// An integer in the protocol's range; zero if absent.
pub(super) fn int(field: Field<'_>) -> Option<u64> {
    field.map_or(Some(0), |json| json.parse().ok().filter(|value| *value <= MAX_INT))
}

/// False if absent.
pub(super) fn boolean(field: Field<'_>) -> Option<bool> {
    field.map_or(Some(false), |json| json.parse().ok())
}

struct Picker<'a, 'picker> {
    names: &'picker [&'picker str],
    fields: &'picker mut [Field<'a>],
}

impl<'a> Visitor<'a> for Picker<'a, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(key) = map.next_key_seed(Wtf8)? {
            // serde_json skips values without recursion, so depth is no danger.
            match self.names.iter().position(|name| name.as_bytes() == &*key) {
                Some(index) => {
                    self.fields[index] = map.next_value::<Option<&RawValue>>()?.map(RawValue::get);
                }
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Asks for a string as bytes, which is how serde_json lets lone surrogates through.
struct Wtf8;

impl<'a> DeserializeSeed<'a> for Wtf8 {
    type Value = Cow<'a, [u8]>;

    fn deserialize<D: serde::Deserializer<'a>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_bytes(self)
    }
}

impl<'a> Visitor<'a> for Wtf8 {
    type Value = Cow<'a, [u8]>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'a [u8]) -> Result<Self::Value, E> {
        Ok(bytes.into())
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(bytes.to_vec().into())
    }
}
