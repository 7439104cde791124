//! JSON as a tree, for code that rearranges it.
//!
//! serde_json's tree will not do. It refuses lone surrogates, copies every string, and has no
//! place for a value that its caller holds.

use std::borrow::Cow;
use std::convert::Infallible;
use std::mem;

use super::view::{View, whole_count};
use super::{Malformed, Number, Object, Reader, Scratch, Type, write_int, write_string, wtf8};

/// How deeply JSON may be nested. Python's own `repr`, `==` and `pickle` recurse over it.
pub const MAX_DEPTH: usize = 512;

/// A container below this depth stays text, so that no walk of a tree can overflow a small stack.
const MAX_TREE_DEPTH: usize = 32;

/// A JSON value, which may borrow from the text that it was parsed from.
#[derive(Clone, Debug, Default)]
pub enum Json<'a, V = Infallible> {
    #[default]
    Null,
    Bool(bool),
    Count(u64),
    /// A string, in WTF-8.
    String(Cow<'a, [u8]>),
    Array(Vec<Self>),
    Object(Object<'a, V>),
    /// JSON that passes as it was written: any other number, or a container that lies too deep.
    Verbatim(Cow<'a, str>),
    /// A value that the caller holds, such as an image, which is neither read nor copied here.
    Given(V),
}

impl<'a, V> Json<'a, V> {
    /// Parses `text`. A container that is nested more than [`MAX_DEPTH`] deep becomes null.
    pub fn parse(text: &'a str) -> Result<Self, Malformed> {
        let mut reader = Reader::new(text);
        let value = Self::read(&mut reader, &mut Scratch::default(), 0)?;
        reader.end().map(|()| value)
    }

    fn read(
        reader: &mut Reader<'a>,
        scratch: &mut Scratch,
        depth: usize,
    ) -> Result<Self, Malformed> {
        Ok(match reader.peek()? {
            Type::Null => reader.null().map(|()| Self::Null)?,
            Type::Bool => Self::Bool(reader.bool()?),
            Type::String => Self::String(reader.wtf8(scratch)?),
            Type::Number => {
                let (Number::Int(digits) | Number::Float(digits)) = reader.number()?;
                digits.parse().map_or(Self::Verbatim(digits.into()), Self::Count)
            }
            Type::Array | Type::Object if depth == MAX_TREE_DEPTH => {
                Self::Verbatim(compact(reader.skip()?, MAX_DEPTH - depth).into())
            }
            Type::Array => {
                let mut items = Vec::new();
                reader.begin_array()?;
                while reader.next_item()? {
                    items.push(Self::read(reader, scratch, depth + 1)?);
                }
                Self::Array(items)
            }
            Type::Object => {
                let mut object = Object::default();
                reader.begin_object()?;
                while let Some(name) = reader.next_key()? {
                    object.insert(name, Self::read(reader, scratch, depth + 1)?);
                }
                Self::Object(object)
            }
        })
    }

    /// Appends compact JSON to `out`. `write_given` writes each of the caller's values, and is told
    /// how many containers are around it.
    pub fn write_with<W: AsMut<Vec<u8>>, E>(
        &self,
        out: &mut W,
        write_given: fn(&mut W, &V, usize) -> Result<(), E>,
        depth: usize,
    ) -> Result<(), E> {
        match self {
            Self::Null => out.as_mut().extend(b"null"),
            Self::Bool(true) => out.as_mut().extend(b"true"),
            Self::Bool(false) => out.as_mut().extend(b"false"),
            Self::Count(count) => write_int(out.as_mut(), *count),
            Self::String(text) => write_string(out.as_mut(), text),
            Self::Verbatim(json) => out.as_mut().extend(json.as_bytes()),
            Self::Given(value) => write_given(out, value, depth)?,
            Self::Array(items) => {
                out.as_mut().push(b'[');
                for (place, item) in items.iter().enumerate() {
                    out.as_mut().extend((place > 0).then_some(b','));
                    item.write_with(out, write_given, depth + 1)?;
                }
                out.as_mut().push(b']');
            }
            Self::Object(object) => {
                out.as_mut().push(b'{');
                for (place, (name, value)) in object.iter().enumerate() {
                    out.as_mut().extend((place > 0).then_some(b','));
                    write_string(out.as_mut(), name);
                    out.as_mut().push(b':');
                    value.write_with(out, write_given, depth + 1)?;
                }
                out.as_mut().push(b'}');
            }
        }
        Ok(())
    }

    /// Whether it is anything but null, false, zero or empty.
    pub fn is_truthy(&self) -> bool {
        match self {
            Self::Null => false,
            Self::String(text) => !text.is_empty(),
            Self::Array(items) => !items.is_empty(),
            Self::Object(object) => !object.is_empty(),
            _ => View::count(&self) != Some(0),
        }
    }

    /// The text of a string. Any other value has none.
    pub fn text(&self) -> &[u8] {
        if let Self::String(text) = self { text } else { &[] }
    }

    /// The members of an object. Any other value has none.
    pub fn into_object(self) -> Object<'a, V> {
        if let Self::Object(object) = self { object } else { Object::default() }
    }

    /// The items of an array. Any other value has none.
    pub fn into_items(self) -> Vec<Self> {
        if let Self::Array(items) = self { items } else { Vec::new() }
    }

    /// The items that are objects.
    pub fn into_objects(self) -> impl Iterator<Item = Object<'a, V>> {
        self.into_items().into_iter().filter_map(|item| match item {
            Self::Object(object) => Some(object),
            _ => None,
        })
    }

    pub fn objects_mut(&mut self) -> impl Iterator<Item = &mut Object<'a, V>> {
        let items = if let Self::Array(items) = self { &mut items[..] } else { &mut [] };
        items.iter_mut().filter_map(|item| match item {
            Self::Object(object) => Some(object),
            _ => None,
        })
    }

    /// Adds an item to an array, which first replaces any other value.
    pub fn push(&mut self, item: impl Into<Self>) {
        let mut items = mem::take(self).into_items();
        items.push(item.into());
        *self = Self::Array(items);
    }

    /// Sets a member of an object, which first replaces any other value.
    pub fn set(&mut self, name: &'a str, value: impl Into<Self>) {
        *self = mem::take(self).into_object().with(name, value).into();
    }

    pub fn into_owned(self) -> Json<'static, V> {
        match self {
            Self::Null => Json::Null,
            Self::Bool(value) => Json::Bool(value),
            Self::Count(count) => Json::Count(count),
            Self::String(text) => Json::String(text.into_owned().into()),
            Self::Array(items) => items.into_iter().map(Self::into_owned).collect(),
            Self::Object(object) => Json::Object(object.into_owned()),
            Self::Verbatim(json) => Json::Verbatim(json.into_owned().into()),
            Self::Given(value) => Json::Given(value),
        }
    }
}

impl Json<'_> {
    /// Appends compact JSON to `out`.
    pub fn write(&self, out: &mut Vec<u8>) {
        let Ok(()) = self.write_with::<_, Infallible>(out, |_, never, _| match *never {}, 0);
    }
}

impl<V: View> Json<'_, V> {
    /// The caller's value, unless it is null, false, zero or empty.
    pub fn if_truthy(value: &V) -> Option<Self> {
        value.is_truthy().then(|| Self::Given(value.clone()))
    }
}

/// Valid `json` without whitespace, and with null for each container that lies below `max_depth`.
pub(crate) fn compact(mut json: &str, max_depth: usize) -> String {
    let (mut out, mut depth) = (String::with_capacity(json.len()), 0);
    while let Some(first) = json.bytes().next() {
        let is_too_deep = matches!(first, b'[' | b'{') && depth == max_depth;
        let token = match first == b'"' || is_too_deep {
            true => Reader::new(json).skip().unwrap_or(json),
            false => &json[..1],
        };
        json = &json[token.len()..];
        match first {
            _ if is_too_deep => out.push_str("null"),
            _ if first.is_ascii_whitespace() => {}
            _ => {
                depth += usize::from(matches!(first, b'[' | b'{'));
                depth -= usize::from(matches!(first, b']' | b'}'));
                out.push_str(token);
            }
        }
    }
    out
}

/// A caller's value equals nothing, as it is not read.
impl<V> PartialEq for Json<'_, V> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(one), Self::Bool(other)) => one == other,
            (Self::Count(count), other) | (other, Self::Count(count)) => {
                other.is(Type::Number) && other.count() == Some(*count)
            }
            (Self::String(one), Self::String(other)) => one == other,
            (Self::Array(one), Self::Array(other)) => one == other,
            (Self::Object(one), Self::Object(other)) => one == other,
            (Self::Verbatim(one), Self::Verbatim(other)) => one == other,
            _ => false,
        }
    }
}

impl<'j, 'a, V> View for &'j Json<'a, V> {
    fn null() -> Self {
        &Json::Null
    }

    fn json_type(&self) -> Option<Type> {
        match self {
            Json::Null => Some(Type::Null),
            Json::Bool(_) => Some(Type::Bool),
            Json::Count(_) => Some(Type::Number),
            Json::String(_) => Some(Type::String),
            Json::Array(_) => Some(Type::Array),
            Json::Object(_) => Some(Type::Object),
            Json::Verbatim(json) => Reader::new(json).is_next(Type::Number).then_some(Type::Number),
            Json::Given(_) => None,
        }
    }

    fn is_truthy(&self) -> bool {
        Json::is_truthy(self)
    }

    fn size(&self) -> usize {
        match self {
            Json::Array(items) => items.len(),
            Json::Object(object) => object.len(),
            _ => wtf8::char_count(self.text()),
        }
    }

    fn wtf8(&self) -> Cow<'_, [u8]> {
        self.text().into()
    }

    fn count(&self) -> Option<u64> {
        match self {
            Json::Bool(value) => Some((*value).into()),
            Json::Count(count) => Some(*count),
            Json::Verbatim(json) => whole_count(json.parse().ok()?),
            _ => None,
        }
    }

    fn items(&self) -> impl Iterator<Item = Self> + use<'j, 'a, V> {
        if let Json::Array(items) = *self { items.iter() } else { [].iter() }
    }

    fn members(&self, mut each: impl FnMut(&[u8], Self)) {
        if let Json::Object(object) = *self {
            object.iter().for_each(|(name, value)| each(name, value));
        }
    }
}

impl<'a, V> From<&'a str> for Json<'a, V> {
    fn from(text: &'a str) -> Self {
        Self::String(text.as_bytes().into())
    }
}

impl<'a, V> From<Cow<'a, str>> for Json<'a, V> {
    fn from(text: Cow<'a, str>) -> Self {
        match text {
            Cow::Borrowed(text) => text.into(),
            Cow::Owned(text) => text.into(),
        }
    }
}

impl<V> From<String> for Json<'_, V> {
    fn from(text: String) -> Self {
        Self::String(text.into_bytes().into())
    }
}

impl<V> From<u64> for Json<'_, V> {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl<'a, V> From<Object<'a, V>> for Json<'a, V> {
    fn from(object: Object<'a, V>) -> Self {
        Self::Object(object)
    }
}

impl<V, T: Into<Self>> FromIterator<T> for Json<'_, V> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl<V, T: Into<Self>> From<Vec<T>> for Json<'_, V> {
    fn from(items: Vec<T>) -> Self {
        Self::from_iter(items)
    }
}
