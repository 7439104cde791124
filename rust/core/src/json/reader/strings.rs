//! The methods of [`Reader`] that read strings and keys.

use std::borrow::Cow;

use fearless_simd::{Level, dispatch};

use super::{Malformed, Reader};
use crate::json::wtf8::repair;
use crate::json::{Scratch, scan, unescape};

impl<'a> Reader<'a> {
    /// Reads a string as WTF-8. One with no escapes is borrowed from the input.
    #[inline(always)]
    pub fn string<'s>(&mut self, scratch: &'s mut Scratch) -> Result<&'s [u8], Malformed>
    where
        'a: 's,
    {
        self.expect(b'"')?;
        if let Some(plain) = self.plain_string() {
            return Ok(plain);
        }
        self.rest = unescape(self.rest, scratch)?;
        Ok(scratch.wtf8())
    }

    /// Like [`Self::string`], but one with escapes is copied out of `scratch`.
    #[inline(always)]
    pub fn wtf8(&mut self, scratch: &mut Scratch) -> Result<Cow<'a, [u8]>, Malformed> {
        self.expect(b'"')?;
        if let Some(plain) = self.plain_string() {
            return Ok(plain.into());
        }
        self.rest = unescape(self.rest, scratch)?;
        Ok(scratch.wtf8().to_vec().into())
    }

    /// Reads a string into `scratch`, even if it has no escapes.
    #[inline(always)]
    pub(crate) fn copy_string(&mut self, scratch: &mut Scratch) -> Result<(), Malformed> {
        self.expect(b'"')?;
        self.rest = unescape(self.rest, scratch)?;
        Ok(())
    }

    /// Reads a string as UTF-8. Lone surrogates become U+FFFD.
    #[inline(always)]
    pub fn text(&mut self, scratch: &mut Scratch) -> Result<Cow<'a, str>, Malformed> {
        self.expect(b'"')?;
        let start = self.offset();
        if let Some(plain) = self.plain_string() {
            return Ok(self.input[start..start + plain.len()].into());
        }
        self.rest = unescape(self.rest, scratch)?;
        Ok(repair(scratch.wtf8()).into())
    }

    /// Reads the string that starts at the very next byte, unless it has an escape.
    #[inline(always)]
    pub(crate) fn plain_text(&mut self) -> Option<&'a str> {
        let (start, opened) = (self.offset() + 1, self.rest.strip_prefix(b"\"")?);
        let len = scan::plain_len(opened);
        self.rest = opened[len..].strip_prefix(b"\"")?;
        Some(&self.input[start..start + len])
    }

    /// Like [`Self::text`], for a string that seldom has an escape. The `likely` ones must need
    /// none: they are compared as constants, which is faster than scanning for the quote.
    #[inline(always)]
    pub fn name(&mut self, likely: &[&'static str]) -> Result<Cow<'a, str>, Malformed> {
        if let Some(opened) = self.rest.strip_prefix(b"\"") {
            for name in likely {
                if let Some([b'"', rest @ ..]) = opened.strip_prefix(name.as_bytes()) {
                    self.rest = rest;
                    return Ok(Cow::Borrowed(name));
                }
            }
        }
        self.other_name()
    }

    /// Reads the next key as WTF-8, or the object's end as `None`. The key's value must be read next.
    #[inline(always)]
    pub fn next_key(&mut self) -> Result<Option<Cow<'a, [u8]>>, Malformed> {
        if !self.next_member(b'}')? {
            return Ok(None);
        }
        self.expect(b'"')?;
        let key = match self.plain_string() {
            Some(plain) => plain.into(),
            None => {
                let mut scratch = Scratch::default();
                self.rest = unescape(self.rest, &mut scratch)?;
                scratch.wtf8().to_vec().into()
            }
        };
        self.expect(b':')?;
        Ok(Some(key))
    }

    /// Like [`Self::next_key`], but reads the key as [`Self::name`] does.
    #[inline(always)]
    pub fn next_field(
        &mut self,
        likely: &[&'static str],
    ) -> Result<Option<Cow<'a, str>>, Malformed> {
        if !self.next_member(b'}')? {
            return Ok(None);
        }
        self.next_byte()?;
        let key = self.name(likely)?;
        self.expect(b':')?;
        Ok(Some(key))
    }

    #[inline(never)]
    fn other_name(&mut self) -> Result<Cow<'a, str>, Malformed> {
        self.text(&mut Scratch::default())
    }

    /// Reads the rest of a string whose opening quote has been read, unless it has an escape.
    #[inline(always)]
    fn plain_string(&mut self) -> Option<&'a [u8]> {
        let (plain, rest) = self.rest.split_at(scan::plain_len(self.rest));
        self.rest = rest.strip_prefix(b"\"")?;
        Some(plain)
    }

    pub(super) fn skip_string(&mut self) -> Result<(), Malformed> {
        self.expect(b'"')?;
        self.rest = &self.rest[scan::plain_len(self.rest)..];
        while !self.eat_any(b"\"") {
            self.rest = unescape::skip_escape(self.rest).ok_or(Malformed)?;
            if !matches!(self.rest, [b'"', ..] | [b'\\', b'u', ..]) {
                self.rest = &self.rest[scan::common_len(self.rest)..];
            }
        }
        Ok(())
    }
}

#[inline(never)]
fn unescape<'a>(input: &'a [u8], scratch: &mut Scratch) -> Result<&'a [u8], Malformed> {
    dispatch!(Level::new(), simd => unescape::string(simd, input, scratch)).ok_or(Malformed)
}
