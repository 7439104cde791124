//! A pull parser: the caller asks for each value in turn, and nothing recurses.

mod strings;

use std::borrow::Cow;

use super::scan;

/// The input is not JSON, or the next value is not of the type asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Malformed;

/// The type of a JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Null,
    Bool,
    Number,
    String,
    Array,
    Object,
}

/// A number as it was written, for the caller to parse into a type that is wide enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number<'a> {
    Int(&'a str),
    /// A number with a fraction or an exponent.
    Float(&'a str),
}

/// Turns bytes into input for a [`Reader`]. Whatever is not UTF-8 becomes U+FFFD.
#[inline]
pub fn lossy(bytes: &[u8]) -> Cow<'_, str> {
    simdutf8::basic::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from)
}

/// A parser at a position in a JSON text. Clone it to come back to that position.
///
/// ```
/// use seqlane_core::json::{Reader, Scratch};
///
/// let (mut reader, mut scratch) = (Reader::new(r#"{"a": [1], "b": "x\n"}"#), Scratch::default());
/// reader.begin_object()?;
/// while let Some(key) = reader.next_key()? {
///     match &*key {
///         b"b" => assert_eq!(reader.string(&mut scratch)?, b"x\n"),
///         _ => assert_eq!(reader.skip()?, "[1]"),
///     }
/// }
/// reader.end()?;
/// # Ok::<(), seqlane_core::json::Malformed>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    input: &'a str,
    rest: &'a [u8],
    /// Set between a bracket and the first member, which has no comma before it.
    just_opened: bool,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(input: &'a str) -> Self {
        Self { input, rest: input.as_bytes(), just_opened: false }
    }

    /// How many bytes have been read.
    #[inline]
    pub fn offset(&self) -> usize {
        self.input.len() - self.rest.len()
    }

    /// The input from an earlier [`Self::offset`] up to here.
    #[inline]
    pub fn since(&self, offset: usize) -> &'a str {
        &self.input[offset..self.offset()]
    }

    /// The type of the next value, going by its first byte.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Type, Malformed> {
        match self.next_byte()? {
            b'"' => Ok(Type::String),
            b'{' => Ok(Type::Object),
            b'[' => Ok(Type::Array),
            b'-' | b'0'..=b'9' => Ok(Type::Number),
            b't' | b'f' => Ok(Type::Bool),
            b'n' => Ok(Type::Null),
            _ => Err(Malformed),
        }
    }

    /// Whether [`Self::peek`] would give `expected`. This is faster for a constant type.
    #[inline(always)]
    pub fn is_next(&mut self, expected: Type) -> bool {
        self.next_byte().is_ok_and(|byte| match expected {
            Type::String => byte == b'"',
            Type::Object => byte == b'{',
            Type::Number if byte.is_ascii_digit() => true,
            _ => self.peek() == Ok(expected),
        })
    }

    #[inline]
    pub fn null(&mut self) -> Result<(), Malformed> {
        self.next_byte()?;
        self.rest = self.rest.strip_prefix(b"null").ok_or(Malformed)?;
        Ok(())
    }

    #[inline]
    pub fn bool(&mut self) -> Result<bool, Malformed> {
        let value = self.next_byte()? == b't';
        let word: &[u8] = if value { b"true" } else { b"false" };
        self.rest = self.rest.strip_prefix(word).ok_or(Malformed)?;
        Ok(value)
    }

    #[inline]
    pub fn number(&mut self) -> Result<Number<'a>, Malformed> {
        self.next_byte()?;
        let start = self.offset();
        self.eat_any(b"-");
        if !self.eat_any(b"0") {
            self.digits()?;
        }
        if !matches!(self.rest, [b'.' | b'e' | b'E', ..]) {
            return Ok(Number::Int(self.since(start)));
        }
        if self.eat_any(b".") {
            self.digits()?;
        }
        if self.eat_any(b"eE") {
            self.eat_any(b"+-");
            self.digits()?;
        }
        Ok(Number::Float(self.since(start)))
    }

    /// Reads a number. The result is `None` unless it is an integer that fits a `u64`.
    #[inline(always)]
    pub fn unsigned(&mut self) -> Result<Option<u64>, Malformed> {
        if let Some((value, rest)) = scan::positive_int(self.rest)
            && let [b',' | b'}', ..] = rest
        {
            self.rest = rest;
            return Ok(Some(value));
        }
        let (Number::Int(number) | Number::Float(number)) = self.number()?;
        Ok(number.parse().ok())
    }

    #[inline(always)]
    pub fn begin_object(&mut self) -> Result<(), Malformed> {
        self.just_opened = true;
        self.expect(b'{')
    }

    #[inline(always)]
    pub fn begin_array(&mut self) -> Result<(), Malformed> {
        self.just_opened = true;
        self.expect(b'[')
    }

    /// Steps to the array's next item, which must be read next. Returns false at the array's end.
    #[inline(always)]
    pub fn next_item(&mut self) -> Result<bool, Malformed> {
        self.next_member(b']')
    }

    /// Checks the next value, however deep, and returns its text.
    pub fn skip(&mut self) -> Result<&'a str, Malformed> {
        self.next_byte()?;
        let start = self.offset();
        let mut closers = Vec::new();
        loop {
            match self.peek()? {
                Type::Null => self.null()?,
                Type::Bool => _ = self.bool()?,
                Type::Number => _ = self.number()?,
                Type::String => self.skip_string()?,
                Type::Array => self.begin_array().map(|()| closers.push(b']'))?,
                Type::Object => self.begin_object().map(|()| closers.push(b'}'))?,
            }
            while let Some(&closer) = closers.last()
                && !self.next_member(closer)?
            {
                closers.pop();
            }
            match closers.last() {
                None => return Ok(self.since(start)),
                Some(b'}') => self.skip_string().and_then(|()| self.expect(b':'))?,
                Some(_) => {}
            }
        }
    }

    /// Checks that only whitespace is left.
    #[inline]
    pub fn end(&mut self) -> Result<(), Malformed> {
        if self.next_byte().is_ok() { Err(Malformed) } else { Ok(()) }
    }

    #[inline(always)]
    fn next_member(&mut self, closer: u8) -> Result<bool, Malformed> {
        let first = std::mem::take(&mut self.just_opened);
        self.next_byte()?;
        if self.eat_any(&[closer]) {
            return Ok(false);
        }
        if first || self.eat_any(b",") { Ok(true) } else { Err(Malformed) }
    }

    #[inline(always)]
    fn digits(&mut self) -> Result<(), Malformed> {
        let count = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.rest = &self.rest[count..];
        if count > 0 { Ok(()) } else { Err(Malformed) }
    }

    /// Steps over whitespace and returns the byte after it, which stays unread.
    #[inline(always)]
    fn next_byte(&mut self) -> Result<u8, Malformed> {
        loop {
            match self.rest {
                [byte @ b'!'..=0xFF, ..] => return Ok(*byte),
                [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] => self.rest = rest,
                [byte, ..] => return Ok(*byte),
                [] => return Err(Malformed),
            }
        }
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Result<(), Malformed> {
        let found = self.eat_any(&[byte]) || self.next_byte().is_ok() && self.eat_any(&[byte]);
        if found { Ok(()) } else { Err(Malformed) }
    }

    /// Steps over the very next byte if it is one of `bytes`.
    #[inline(always)]
    fn eat_any<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        match self.rest {
            [byte, rest @ ..] if bytes.iter().any(|each| each == byte) => self.rest = rest,
            _ => return false,
        }
        true
    }
}
