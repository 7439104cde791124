//! Builds one call to a server: a pipeline of script calls and plain commands, as RESP.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use super::RedisSettings;
use super::contact::Contact;
use super::keys::{KeyKind, SEGMENT_BYTES, put_header, tag_of};
use super::records::{Operation, put_integer, put_string};
use crate::store::cursor::RunId;
use crate::store::log::Log;
use crate::store::{Digest, OwnedName};
use crate::{LoopTime, Time};

/// Redis serves nobody else while a script runs, so one call of it gets no more than these.
const SCRIPT_KEYS: usize = 600;
const SCRIPT_BYTES: usize = 192 << 10;

/// What one command of a call is for, which says what its answer means.
#[derive(Debug)]
pub(super) enum Purpose {
    /// It runs the script for this lane.
    Script(usize),
    /// It stores a segment. The script's `Commit` finds out whether that worked.
    Store,
    Fetch(usize, RunId, Range<usize>),
}

/// The operations that wait for one call of the script.
#[derive(Default)]
struct Batch {
    /// The keys, as bulk strings.
    keys: Vec<u8>,
    key_count: usize,
    /// How many of the keys belong to operations that have been added.
    keys_used: usize,
    operations: Vec<u8>,
}

/// A *lane* is a hash tag on a cluster, where a script can reach only one. Elsewhere all keys are
/// in lane 0.
pub(super) struct Pipeline<'a> {
    pub settings: &'a RedisSettings,
    pub contacts: &'a [Contact; 16],
    pub clock: LoopTime,
    pub now: Time,
    /// How many more bytes of chunks it may carry.
    pub allowance: usize,
    /// How many it carries, in either direction.
    pub payload: usize,
    bytes: &'a mut Vec<u8>,
    purposes: Vec<Purpose>,
    batches: [Batch; 16],
}

impl<'a> Pipeline<'a> {
    pub fn new(
        settings: &'a RedisSettings,
        contacts: &'a [Contact; 16],
        allowance: usize,
        (clock, now): (LoopTime, Time),
        bytes: &'a mut Vec<u8>,
    ) -> Self {
        let (payload, purposes, batches) = Default::default();
        Self { settings, contacts, clock, now, allowance, payload, bytes, purposes, batches }
    }

    /// Declares keys of `name` for the next operation.
    pub fn keys<'k>(&mut self, name: &OwnedName, kinds: impl IntoIterator<Item = KeyKind<'k>>) {
        self.keys_of(name, &name.digest, kinds);
    }

    /// Declares the keys of another digest of the same owner.
    pub fn keys_of<'k>(
        &mut self,
        name: &OwnedName,
        digest: &Digest,
        kinds: impl IntoIterator<Item = KeyKind<'k>>,
    ) {
        let batch = &mut self.batches[self.settings.lane_of(name)];
        for kind in kinds {
            kind.write(&self.settings.prefix, tag_of(name), digest, &mut batch.keys);
            batch.key_count += 1;
        }
    }

    /// Declares a run's segments with these numbers.
    pub fn segments(&mut self, name: &OwnedName, run: &RunId, numbers: Range<usize>) {
        self.keys(name, numbers.map(|number| KeyKind::Segment(run, number)));
    }

    /// Declares a reply's head and its list of gone runs, and its keys of format 1 if the script
    /// can reach those.
    pub fn keys_in_both_formats(&mut self, name: &OwnedName) {
        self.keys(name, [KeyKind::Head, KeyKind::Gone]);
        if !self.settings.is_cluster {
            self.keys(name, [KeyKind::Format1Head, KeyKind::Format1Log]);
        }
    }

    /// Adds an operation on the keys that have been declared since the last one.
    pub fn add(
        &mut self,
        operation: Operation,
        (name, run): (&OwnedName, &RunId),
        number: usize,
        data: &[u8],
    ) {
        let lane = self.settings.lane_of(name);
        let Batch { key_count, keys_used, operations, .. } = &mut self.batches[lane];
        operations.push(operation as u8);
        operations.extend_from_slice(run);
        put_integer(number, operations);
        put_integer(*key_count - mem::replace(keys_used, *key_count), operations);
        put_string(data, operations);
        if *key_count >= SCRIPT_KEYS || operations.len() >= SCRIPT_BYTES {
            self.flush_lane(lane);
        }
    }

    /// Counts bytes of chunks against the allowance.
    pub fn spend(&mut self, bytes: usize) {
        self.allowance = self.allowance.saturating_sub(bytes);
        self.payload += bytes;
    }

    /// Stores a segment from its start up to the offset `end`, by a plain command.
    pub fn store(&mut self, (name, run): (&OwnedName, &RunId), log: &Log, end: usize) {
        let number = (end - 1) / SEGMENT_BYTES;
        self.plain_command(b"SET", 5, name, KeyKind::Segment(run, number), Purpose::Store);
        put_header(b'$', end - number * SEGMENT_BYTES, self.bytes);
        log.copy(number * SEGMENT_BYTES, end, self.bytes);
        self.bytes.extend_from_slice(b"\r\n");
        put_bulk(b"PX", self.bytes);
        put_milliseconds(self.settings.segment_life(), self.bytes);
    }

    /// Fetches a range within one segment, by a plain command.
    pub fn fetch(&mut self, (name, run): (&OwnedName, &RunId), range: Range<usize>) {
        let key = KeyKind::Segment(run, range.start / SEGMENT_BYTES);
        let purpose = Purpose::Fetch(self.settings.lane_of(name), *run, range.clone());
        self.plain_command(b"GETRANGE", 4, name, key, purpose);
        for offset in [range.start, range.end - 1] {
            put_bulk(itoa::Buffer::new().format(offset % SEGMENT_BYTES).as_bytes(), self.bytes);
        }
    }

    fn plain_command(
        &mut self,
        command: &[u8],
        words: usize,
        name: &OwnedName,
        key: KeyKind<'_>,
        purpose: Purpose,
    ) {
        self.purposes.push(purpose);
        put_header(b'*', words, self.bytes);
        put_bulk(command, self.bytes);
        key.write(&self.settings.prefix, tag_of(name), &name.digest, self.bytes);
    }

    /// Puts all operations so far ahead of any plain command that follows.
    pub fn flush(&mut self) {
        (0..self.batches.len()).for_each(|lane| self.flush_lane(lane));
    }

    /// Says what each command is for.
    pub fn finish(mut self) -> Vec<Purpose> {
        self.flush();
        self.purposes
    }

    fn flush_lane(&mut self, lane: usize) {
        if self.batches[lane].operations.is_empty() {
            return;
        }
        let Batch { keys, key_count, operations, .. } = mem::take(&mut self.batches[lane]);
        let (settings, contact, out) = (self.settings, &self.contacts[lane], &mut *self.bytes);
        let grace = contact.grace(self.clock).min(settings.health_timeout + Duration::from_secs(1));
        let flag = |is_set: bool| if is_set { b"1" } else { b"0" };
        put_header(b'*', 4 + key_count + 10, out);
        put_bulk(b"EVALSHA", out);
        put_bulk(&settings.script_digest, out);
        put_bulk(itoa::Buffer::new().format(1 + key_count).as_bytes(), out);
        KeyKind::Epoch.write(&settings.prefix, lane, &Digest::default(), out);
        out.extend_from_slice(&keys);
        put_bulk(&settings.prefix, out);
        put_bulk(&settings.host, out);
        for time in [settings.health_timeout, settings.keep, settings.segment_life(), grace] {
            put_milliseconds(time, out);
        }
        put_bulk(contact.epoch(self.now), out);
        put_bulk(flag(contact.is_in_doubt(self.clock)), out);
        put_bulk(flag(settings.is_cluster), out);
        put_bulk(&operations, out);
        self.purposes.push(Purpose::Script(lane));
    }
}

fn put_bulk(bytes: &[u8], out: &mut Vec<u8>) {
    put_header(b'$', bytes.len(), out);
    out.extend_from_slice(bytes);
    out.extend_from_slice(b"\r\n");
}

fn put_milliseconds(time: Duration, out: &mut Vec<u8>) {
    put_bulk(itoa::Buffer::new().format(time.as_micros().div_ceil(1000)).as_bytes(), out);
}
