//! The streams that a sidecar is sending to one host, and what each of them waits for.
//!
//! A provider that can wait uses [`Replies::send`], and is told when it has to. One that cannot
//! uses [`Replies::push`], and its stream queues what has no room. Either way, a stream waits for
//! one thing at a time, and [`Replies::end_wait`] runs when that has come.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use foldhash::HashMap;

use super::pacer::PaceTicket;
use super::queue::{Queue, QueueBudget, QueueLimits};
use super::sender::MAX_SHARES;
use super::table::Table;
use super::{Next, Outbox, OutgoingChunk, Sender, ShuffledText, TooLarge, Wait};
use crate::{Failure, Interruption, Key, Time};

/// Something that the session's owner has to act on.
#[derive(Debug, PartialEq, Eq)]
pub enum ReplyEvent {
    /// A stream that waited may go on, or has ended.
    Woken(Key),
    /// A stream has been ended for its provider, which should be stopped.
    Cancelled(Key),
    /// A queued chunk could not be sent, and those behind it are dropped. The owner must end the
    /// stream.
    Failed(Key, TooLarge),
    /// Frames or streams wait for the loop's next turn: see [`Outbox::watch_turn`].
    WatchTurn,
    /// Frames wait for the pace. At this time, call [`Replies::period_ended`] and write.
    WriteAt(Time),
    /// The host sends requests and leaves their answers unread. The owner must end the transport.
    Flooded,
}

/// Why a chunk was not taken.
#[derive(Debug)]
pub enum Unsent {
    /// The stream has ended, or its provider has finished.
    Ended,
    TooLarge(TooLarge),
    /// The stream's queue has no room for it. The owner must end the stream.
    QueueFull(Box<Interruption>),
}

/// One stream that has not ended.
#[derive(Debug)]
struct Reply {
    sender: Sender,
    queue: Queue,
    awaits: Option<Wait>,
    /// The turn in which it was last woken, and how many streams share that turn.
    share: Option<(u64, u32)>,
    /// Whether its provider has finished, so that the end follows the last chunk that waits.
    is_finishing: bool,
    /// What the end is to say, once it is finishing.
    failure: Option<Box<Failure>>,
}

/// One connection's streams, and the outbox that they share.
#[derive(Debug)]
pub struct Replies {
    pub outbox: Outbox,
    live: Table<Reply>,
    /// The ids that are in use. An id stays so until its stream's end has been released.
    keys: HashMap<Vec<u8>, Key>,
    budget: QueueBudget,
    waiting_for_turn: VecDeque<Key>,
    waiting_for_pace: BTreeSet<(PaceTicket, Key)>,
    /// The ids of the streams whose ends wait for the pace.
    paced_ends: VecDeque<(PaceTicket, Vec<u8>)>,
    is_watching_pace: bool,
    events: VecDeque<ReplyEvent>,
}

impl Replies {
    pub(super) fn new(outbox: Outbox, limits: QueueLimits) -> Self {
        Self {
            outbox,
            live: Table::new(),
            keys: HashMap::default(),
            budget: QueueBudget::new(limits),
            waiting_for_turn: VecDeque::new(),
            waiting_for_pace: BTreeSet::new(),
            paced_ends: VecDeque::new(),
            is_watching_pace: false,
            events: VecDeque::new(),
        }
    }

    pub fn is_live(&self, key: Key) -> bool {
        self.live.get(key).is_some()
    }

    /// A live stream's state, so that a caller can ask the processor to fetch it early.
    pub fn state_of(&self, key: Key) -> Option<&impl Sized> {
        self.live.get(key)
    }

    /// Whether the stream is live, and its provider has not finished.
    pub fn takes_chunks(&self, key: Key) -> bool {
        self.live.get(key).is_some_and(|reply| !reply.is_finishing)
    }

    /// Whether the stream would queue a chunk that was pushed now.
    #[inline]
    pub fn is_paused(&self, key: Key) -> bool {
        self.live.get(key).is_some_and(|reply| reply.is_paused(&self.outbox))
    }

    /// Whether every stream has ended, and the peer has taken every frame.
    pub fn is_all_sent(&self) -> bool {
        self.keys.is_empty() && self.outbox.is_empty() && !self.outbox.is_congested()
    }

    /// Sends a chunk for a provider that can wait. If it has to, a [`ReplyEvent::Woken`] follows.
    #[inline(always)]
    pub fn send(&mut self, key: Key, chunk: OutgoingChunk<'_>, now: Time) -> Result<Next, Unsent> {
        self.send_with(
            key,
            #[inline(always)]
            |sender, outbox| sender.send(outbox, chunk, now),
        )
    }

    /// Like [`Self::send`], for a text that is to arrive as chunks out of order.
    pub fn send_shuffled(
        &mut self,
        key: Key,
        text: ShuffledText<'_>,
        now: Time,
    ) -> Result<Next, Unsent> {
        self.send_with(key, |sender, outbox| sender.send_shuffled(outbox, text, now))
    }

    /// Starts the slice of a provider that has been woken. Returns false if it has to wait on.
    pub fn resume(&mut self, key: Key, now: Time) -> bool {
        self.live.get_mut(key).is_none_or(|reply| {
            reply.begin_slice(&self.outbox, now);
            reply.awaits.is_none()
        })
    }

    /// Sends or queues a chunk for a provider that cannot wait. Only a paced outbox looks at `now`.
    #[inline(always)]
    pub fn push(&mut self, key: Key, chunk: OutgoingChunk<'_>, now: Time) -> Result<Next, Unsent> {
        let reply = self.live.get_mut(key).filter(|reply| !reply.is_finishing);
        let reply = reply.ok_or(Unsent::Ended)?;
        if !reply.is_paused(&self.outbox) {
            return reply.sender.push(&mut self.outbox, chunk, now).map_err(Unsent::TooLarge);
        }
        self.enqueue(key, chunk).map(|()| Next::default())
    }

    /// Asks for a [`ReplyEvent::Woken`] for a stream that [is paused](Self::is_paused).
    #[cold]
    pub fn wait_for_room(&mut self, key: Key) {
        if let Some(obstacle) = self.live.get(key).and_then(|it| it.sender.obstacle(&self.outbox)) {
            self.wait(key, obstacle);
        }
    }

    /// Ends a stream once all of its chunks have been sent. It takes no more from now on.
    ///
    /// A provider finishes only once: after this or [`Self::end_at_once`], both do nothing.
    pub fn end_after_backlog(&mut self, key: Key, failure: Option<Failure>, now: Time) {
        let Some(reply) = self.live.get_mut(key).filter(|reply| !reply.is_finishing) else {
            return;
        };
        if !reply.has_backlog() {
            return self.end(key, failure, now);
        }
        (reply.is_finishing, reply.failure) = (true, failure.map(Box::new));
        self.wait_for_room(key);
    }

    /// Like [`Self::end_after_backlog`], but drops the chunks that wait.
    pub fn end_at_once(&mut self, key: Key, failure: Option<Failure>, now: Time) {
        if self.takes_chunks(key) {
            self.end(key, failure, now);
        }
    }

    /// Notes that the owner has written, and whether the peer has yet to take some of that.
    pub fn written(&mut self, is_congested: bool, now: Time) {
        self.outbox.set_congested(is_congested);
        if self.keys.is_empty() {
            self.outbox.shrink();
        }
        let next_ticket = self.outbox.next_ticket();
        while let Some((ticket, stream_id)) = self.paced_ends.front()
            && *ticket < next_ticket
        {
            self.keys.remove(stream_id);
            self.paced_ends.pop_front();
        }
        while let Some(&(ticket, key)) = self.waiting_for_pace.first()
            && ticket < next_ticket
        {
            self.waiting_for_pace.pop_first();
            self.end_wait(key, now);
        }
    }

    /// Lets the streams that have waited longest go on, if the peer has room. They are few enough
    /// to keep the loop's turn short.
    pub fn share_turn(&mut self, now: Time) {
        if self.outbox.is_congested() {
            return;
        }
        let shares = self.waiting_for_turn.len().min(MAX_SHARES as usize);
        let share = Some((self.outbox.turn, shares as u32));
        for _ in 0..shares {
            if let Some(key) = self.waiting_for_turn.pop_front()
                && let Some(reply) = self.live.get_mut(key)
            {
                reply.share = share;
                self.end_wait(key, now);
            }
        }
    }

    /// Notes that the time of a [`ReplyEvent::WriteAt`] has come.
    pub fn period_ended(&mut self) {
        self.is_watching_pace = false;
    }

    pub fn poll_event(&mut self) -> Option<ReplyEvent> {
        let outbox = &mut self.outbox;
        let has_work = !outbox.buffer.is_empty() || !self.waiting_for_turn.is_empty();
        if let Some(event) = self.events.pop_front() {
            Some(event)
        } else if outbox.take_flood() {
            Some(ReplyEvent::Flooded)
        } else if outbox.is_congested() {
            // The transport says when it has room again, and nothing can be written before that.
            None
        } else if has_work && !outbox.is_watching_turn() {
            Some(ReplyEvent::WatchTurn)
        } else {
            let time = outbox.next_release()?;
            (!mem::replace(&mut self.is_watching_pace, true)).then_some(ReplyEvent::WriteAt(time))
        }
    }

    pub(super) fn start(&mut self, sender: Sender) -> Key {
        let (stream_id, queue) = (sender.stream_id().to_vec(), Queue::default());
        let reply =
            Reply { sender, queue, awaits: None, share: None, is_finishing: false, failure: None };
        let key = self.live.insert(reply);
        self.keys.insert(stream_id, key);
        key
    }

    /// The key of the stream that is using this id. It may have ended.
    pub(super) fn find(&self, stream_id: &[u8]) -> Option<Key> {
        self.keys.get(stream_id).copied()
    }

    pub fn ids_in_use(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn grant(&mut self, key: Key, limit: u64, now: Time) {
        if let Some(reply) = self.live.get_mut(key)
            && reply.sender.grant(&mut self.outbox, limit)
            && reply.awaits == Some(Wait::Credit)
        {
            self.end_wait(key, now);
        }
    }

    /// Ends a live stream now, so that the host does not wait for its provider to clean up.
    pub(super) fn cancel(&mut self, key: Key, why: &str, now: Time) {
        self.events.push_back(ReplyEvent::Cancelled(key));
        self.end(key, Some(Failure::of_provider(true, why)), now);
    }

    pub(super) fn cancel_all(&mut self, why: &str, now: Time) {
        self.live.keys().into_iter().for_each(|key| self.cancel(key, why, now));
    }

    #[inline(always)]
    fn send_with(
        &mut self,
        key: Key,
        send: impl FnOnce(&mut Sender, &mut Outbox) -> Result<Next, TooLarge>,
    ) -> Result<Next, Unsent> {
        let reply = self.live.get_mut(key).ok_or(Unsent::Ended)?;
        let next = send(&mut reply.sender, &mut self.outbox).map_err(Unsent::TooLarge)?;
        if let Some(wait) = next.wait {
            self.wait(key, wait);
        }
        Ok(next)
    }

    #[cold]
    fn enqueue(&mut self, key: Key, chunk: OutgoingChunk<'_>) -> Result<(), Unsent> {
        let queue = &mut self.live.get_mut(key).ok_or(Unsent::Ended)?.queue;
        queue.push(chunk, &mut self.budget).map_err(|why| Unsent::QueueFull(why.into()))?;
        self.wait_for_room(key);
        Ok(())
    }

    /// Lists a stream as waiting, unless it already waits for something.
    #[cold]
    fn wait(&mut self, key: Key, wait: Wait) {
        let Some(reply) = self.live.get_mut(key).filter(|it| it.awaits.is_none()) else { return };
        reply.awaits = Some(wait);
        match wait {
            Wait::Turn => self.waiting_for_turn.push_back(key),
            Wait::Pace => {
                self.waiting_for_pace.extend(reply.sender.awaited_ticket().zip(Some(key)))
            }
            Wait::Credit => {}
        }
    }

    /// Ends a stream's wait. It sends what it has queued, and then wakes its provider or ends.
    fn end_wait(&mut self, key: Key, now: Time) {
        let Some(reply) = self.live.get_mut(key) else { return };
        reply.awaits = None;
        match reply.send_queued(&mut self.outbox, &mut self.budget, now) {
            Ok(Some(wait)) => self.wait(key, wait),
            Ok(None) if reply.is_finishing => {
                self.events.push_back(ReplyEvent::Woken(key));
                let failure = reply.failure.take().map(|failure| *failure);
                self.end(key, failure, now);
            }
            Ok(None) => self.events.push_back(ReplyEvent::Woken(key)),
            Err(too_large) => {
                reply.queue.clear(&mut self.budget);
                reply.is_finishing = false;
                self.events.extend([ReplyEvent::Failed(key, too_large), ReplyEvent::Woken(key)]);
            }
        }
    }

    fn end(&mut self, key: Key, failure: Option<Failure>, now: Time) {
        let Some(Reply { mut sender, mut queue, awaits, .. }) = self.live.remove(key) else {
            return;
        };
        queue.clear(&mut self.budget);
        self.events.extend(awaits.map(|_| ReplyEvent::Woken(key)));
        match sender.end(&mut self.outbox, failure, now) {
            Some(ticket) => self.paced_ends.push_back((ticket, sender.stream_id().to_vec())),
            None => _ = self.keys.remove(sender.stream_id()),
        }
    }
}

impl Reply {
    #[inline(always)]
    fn is_paused(&self, outbox: &Outbox) -> bool {
        !self.queue.is_empty() || self.sender.obstacle(outbox).is_some()
    }

    /// Whether the stream would lose a chunk if it ended now.
    fn has_backlog(&self) -> bool {
        !self.queue.is_empty() || self.sender.is_holding()
    }

    /// Starts the stream's share of this turn, if it was woken for one.
    fn begin_slice(&mut self, outbox: &Outbox, now: Time) {
        if let Some((_, shares)) = self.share.filter(|(turn, _)| *turn == outbox.turn) {
            self.sender.resume(outbox, shares, now);
        }
    }

    /// Sends queued chunks for as long as it may. Returns what any that are left have to wait for.
    fn send_queued(
        &mut self,
        outbox: &mut Outbox,
        budget: &mut QueueBudget,
        now: Time,
    ) -> Result<Option<Wait>, TooLarge> {
        self.begin_slice(outbox, now);
        let mut wait = None;
        while self.has_backlog() {
            wait = wait.or(self.sender.obstacle(outbox));
            let Some(chunk) = wait.is_none().then(|| self.queue.pop(budget)).flatten() else {
                return Ok(wait);
            };
            wait = self.sender.send(outbox, chunk.as_outgoing(), now)?.wait;
        }
        Ok(None)
    }
}
