//! Reads and checks the `params` of a chunk or an end.

use std::borrow::Cow;
use std::time::Duration;

use super::chunk_fields::ChunkFields;
use super::fields::{self, Buffers, FieldValue, FrameFault};
use super::typos::{self, Hint};
use crate::json::{Malformed, Reader, Scratch, Type};
use crate::stream::chunk::{Chunk, End};
use crate::stream::failure::Failure;

/// The fields of both kinds of frame, as the method that tells them apart may come after them.
#[derive(Default)]
pub(super) struct FrameParams<'a> {
    pub stream_id: FieldValue<Cow<'a, str>>,
    seq: FieldValue<u64>,
    chunk: FieldValue<()>,
    chunk_fields: ChunkFields<'a>,
    last_seq: FieldValue<u64>,
    error: FieldValue<String>,
    interrupted: FieldValue<bool>,
    /// The fields that the `errors` extension adds to an end. Nearly every frame has none.
    details: Option<Box<Failure>>,
    has_unknown_key: bool,
    /// The whole object, or nothing if its JSON broke off.
    json: &'a str,
}

impl<'a> FrameParams<'a> {
    /// Reads the object. If its JSON breaks off, the fields before that point are kept.
    #[inline(always)]
    pub fn read(
        &mut self,
        reader: &mut Reader<'a>,
        buffers: &mut Buffers,
    ) -> Result<(), Malformed> {
        let start = reader.offset();
        reader.begin_object()?;
        while let Some(key) = reader.next_field(&["streamId", "seq", "chunk", "lastSeq"])? {
            match &*key {
                "streamId" => self.stream_id = fields::name(reader, &[])?,
                "seq" => self.seq = fields::int(reader)?,
                "chunk" if reader.is_next(Type::Object) => {
                    if self.chunk.is_present() {
                        self.chunk_fields = ChunkFields::default();
                    }
                    self.chunk = FieldValue::Valid(self.chunk_fields.read(reader, buffers)?);
                }
                "chunk" => self.chunk = reader.skip().map(|_| FieldValue::Invalid)?,
                "generation" | "epoch" => _ = reader.skip()?,
                key => self.read_end_field(key, reader, &mut buffers.other)?,
            }
        }
        self.json = reader.since(start);
        Ok(())
    }

    fn read_end_field(
        &mut self,
        key: &str,
        reader: &mut Reader<'a>,
        scratch: &mut Scratch,
    ) -> Result<(), Malformed> {
        match key {
            "lastSeq" => self.last_seq = fields::int(reader)?,
            "error" => self.error = fields::string(reader, scratch)?,
            "interrupted" => self.interrupted = fields::boolean(reader)?,
            "code" | "type" | "status" | "retryAfter" | "param" | "body" | "public" => {
                read_detail(key, reader, scratch, self.details.get_or_insert_default())?;
            }
            _ => self.has_unknown_key |= fields::raw(reader)?.is_some(),
        }
        Ok(())
    }

    /// Whether these look like the params of a chunk or end, whatever the method.
    pub fn look_like_a_frame(&self) -> bool {
        let (has_chunk, has_id) =
            (self.chunk == FieldValue::Valid(()), self.stream_id.is_present());
        has_chunk && (has_id || self.seq.is_present()) || has_id && self.last_seq.is_present()
    }

    /// Whether these are a frame's params and nothing more. A line of a log would have other keys.
    pub fn are_only_a_frame(&self) -> bool {
        self.look_like_a_frame() && !self.has_unknown_key
    }

    #[inline(always)]
    pub fn chunk_hint(&self) -> Option<Hint> {
        self.chunk_fields.hint(self.has_unknown_key.then_some(self.json))
    }

    pub fn end_hint(&self) -> Option<Hint> {
        let stands_in = |is_present: bool, names| {
            self.has_unknown_key && !is_present && typos::has_stand_in(self.json, names)
        };
        let is_suspect = stands_in(self.last_seq.is_present(), &["lastSeq"])
            || stands_in(self.error.is_present(), typos::ERROR_NAMES)
            || stands_in(self.interrupted.is_present(), &["interrupted"]);
        is_suspect.then_some(typos::END_KEYS)
    }

    /// Checks the fields of a chunk frame, and returns its seq and its chunk.
    #[inline(always)]
    pub fn take_chunk<'text>(
        &mut self,
        text: &'text Scratch,
    ) -> Result<(u64, Chunk<'text>), FrameFault> {
        let FieldValue::Valid(seq @ 1..) = self.seq else {
            return Err("seq is not an integer from 1 to 2^63-1");
        };
        self.chunk.valid().ok_or("chunk is not an object")?;
        Ok((seq, self.chunk_fields.take(text)?))
    }

    pub fn take_end(&mut self) -> Result<End, FrameFault> {
        let last_seq = self.last_seq.valid().ok_or("lastSeq is not an integer from 0 to 2^63-1")?;
        let error = self.error.take().or_default().ok_or("the end's error is not a string")?;
        let interrupted = self.interrupted.or_default().ok_or("interrupted is not a boolean")?;
        let failure = (interrupted || !error.is_empty()).then(|| {
            let Failure { reason, message, .. } = Failure::of_provider(interrupted, error);
            Box::new(Failure { reason, message, ..*self.details.take().unwrap_or_default() })
        });
        Ok(End { last_seq, failure })
    }
}

/// Reads one detail of a failure. A malformed one is dropped, so that the error still gets through.
#[cold]
fn read_detail(
    key: &str,
    reader: &mut Reader<'_>,
    scratch: &mut Scratch,
    failure: &mut Failure,
) -> Result<(), Malformed> {
    let mut text = |reader| Ok(fields::string(reader, scratch)?.valid().unwrap_or_default());
    match key {
        "code" => failure.code = text(reader)?,
        "type" => failure.r#type = text(reader)?,
        "param" => failure.param = text(reader)?,
        "body" => failure.body = text(reader)?,
        "status" => failure.status = fields::int(reader)?.valid().and_then(|n| n.try_into().ok()),
        "public" => failure.is_public = fields::boolean(reader)?.valid(),
        _ => {
            let seconds = fields::float(reader)?.valid();
            failure.retry_after = seconds.and_then(|n| Duration::try_from_secs_f64(n).ok());
        }
    }
    Ok(())
}
