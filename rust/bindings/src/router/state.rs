//! The state behind a table's lock, and how the core's events become calls into Python.
//!
//! No Python code may run while the lock is held: the garbage collector could drop a stream, which
//! takes the same lock. So events become [`Effect`]s, which are carried out afterwards, and no
//! Python object is dropped under it. Creating a `str` or `bytes` is safe.

use std::mem;
use std::sync::{Mutex, PoisonError};

use foldhash::HashMap;
use pyo3::prelude::*;
use pyo3::types::{PyCFunction, PyString};
use pyo3::{PyTraverseError, PyVisit};
use seqlane_core::host::{Connection, ConnectionEvent, ConnectionStage};
use seqlane_core::wire::FrameReader;
use seqlane_core::{Key, Router, RouterEvent, SenderState};

use crate::asyncio::Waiter;
use crate::asyncio::time::now;
use crate::callbacks;
use crate::host::NativeConnection;
use crate::raw::ObjectAddress;
use crate::store::{Sink, StoreState, StoreWaker};
use crate::stream::StreamSnapshot;

/// The Python objects of an unfinished stream. The `Stream` is not among them, so that dropping
/// it can cancel it.
pub struct Entry {
    pub id: Py<PyString>,
    pub waiter: Py<Waiter>,
    pub listener: Option<Py<PyAny>>,
    /// The Python `Call`, kept until the open is answered, as it may have to be encoded again.
    pub call: Option<Py<PyAny>>,
    /// A callback that gets a `StreamSnapshot` when the open is accepted, or will not be.
    pub on_answer: Option<Py<PyAny>>,
    /// The sink that copies its chunks to a store, in place of a reader.
    pub sink: Option<Py<Sink>>,
    /// Whether its `Stream` has been dropped, so that nobody will read it.
    pub is_orphan: bool,
}

/// All that a table holds.
pub struct State {
    pub router: Router,
    /// The decoder for `Router.feed`. A connection has its own.
    pub frames: FrameReader,
    pub entries: HashMap<Key, Entry>,
    pub connection: Option<Box<Connection>>,
    /// The stored replies that its streams read, if the table is a store's.
    pub store: Option<Box<StoreState>>,
    /// The connection's Python half, until it is gone.
    pub owner: Option<Py<NativeConnection>>,
    /// Whether a write is scheduled, or under way.
    pub will_flush: bool,
}

/// Something to do once the lock has been released.
pub enum Effect {
    /// Wake a stream's reader.
    Wake(Py<Waiter>),
    /// Have a sink copy its stream's new chunks.
    Copy(Py<Sink>),
    /// Call a listener, on the loop of this waiter.
    Tell(Py<Waiter>, Py<PyAny>, Box<News>),
    /// Drop an object, which may run Python code.
    Release(Py<PyAny>),
    /// Pass an event to the connection's Python half.
    Owner(Py<NativeConnection>, Box<ConnectionEvent>),
    /// Schedule a write of the connection's frames.
    Flush(Py<NativeConnection>),
    WakeStore(StoreWaker),
}

/// What a stream's listener is told.
pub enum News {
    Started,
    Granted(u64),
    Answered(StreamSnapshot),
    Finished(StreamSnapshot),
}

impl State {
    pub fn new(router: Router) -> Self {
        let (frames, entries) = Default::default();
        Self {
            router,
            frames,
            entries,
            connection: None,
            store: None,
            owner: None,
            will_flush: false,
        }
    }

    /// Turns every waiting event into the effects that it calls for.
    pub fn take_effects(&mut self, py: Python<'_>) -> Vec<Effect> {
        self.prefetch_waiters();
        let mut effects = Vec::with_capacity(self.router.events().len());
        while self.connection.is_none() && self.router.has_events() {
            for event in self.router.take_events().collect::<Vec<_>>() {
                self.stream_event(py, event, &mut effects);
            }
        }
        effects.extend(self.store.as_mut().and_then(|s| s.take_wake(py)).map(Effect::WakeStore));
        while let Some(event) =
            self.connection.as_mut().and_then(|c| c.poll_event(&mut self.router))
        {
            match (event, &self.owner) {
                (ConnectionEvent::Stream(event), _) => self.stream_event(py, event, &mut effects),
                (event, Some(owner)) => {
                    effects.push(Effect::Owner(owner.clone_ref(py), event.into()))
                }
                (_, None) => {}
            }
        }
        if let (Some(connection), Some(owner)) = (&self.connection, &self.owner) {
            if connection.stage() == ConnectionStage::Gone {
                effects.extend(self.owner.take().map(|owner| Effect::Release(owner.into_any())));
            } else if connection.wants_to_transmit() && !mem::replace(&mut self.will_flush, true) {
                effects.push(Effect::Flush(owner.clone_ref(py)));
            }
        }
        effects
    }

    /// Prefetches into the processor's cache the waiters that are about to be woken.
    fn prefetch_waiters(&self) {
        for event in self.router.events() {
            if let RouterEvent::Readable(key) = event
                && let Some(entry) = self.entries.get(key)
            {
                ObjectAddress::of(&entry.waiter).prefetch(3);
            }
        }
    }

    #[inline]
    fn stream_event(&mut self, py: Python<'_>, event: RouterEvent, effects: &mut Vec<Effect>) {
        match event {
            RouterEvent::Readable(key) => {
                effects.extend(self.entries.get(&key).map(|entry| match &entry.sink {
                    None => Effect::Wake(entry.waiter.clone_ref(py)),
                    Some(sink) => Effect::Copy(sink.clone_ref(py)),
                }));
            }
            RouterEvent::Started(key) => effects.extend(self.tell_listener(py, key, News::Started)),
            RouterEvent::CreditDue(key) => match &mut self.store {
                Some(store) => store.logs.refill(key, &mut self.router, now()),
                None => {
                    let granted = self.router.grant(key).map(News::Granted);
                    effects.extend(granted.and_then(|news| self.tell_listener(py, key, news)));
                }
            },
            RouterEvent::Accepted(key) => self.open_settled(py, key, effects),
            RouterEvent::Finished(key, sender) => self.finished(py, key, sender, effects),
        }
    }

    fn tell_listener(&self, py: Python<'_>, key: Key, news: News) -> Option<Effect> {
        let Entry { waiter, listener, .. } = self.entries.get(&key)?;
        Some(Effect::Tell(waiter.clone_ref(py), listener.as_ref()?.clone_ref(py), news.into()))
    }

    fn open_settled(&mut self, py: Python<'_>, key: Key, effects: &mut Vec<Effect>) {
        let (Some(entry), Some(stream)) = (self.entries.get_mut(&key), self.router.stream(key))
        else {
            return;
        };
        effects.extend(entry.call.take().map(Effect::Release));
        if let Some(on_answer) = entry.on_answer.take() {
            let news = News::Answered(StreamSnapshot::new(entry.id.clone_ref(py), stream));
            effects.push(Effect::Tell(entry.waiter.clone_ref(py), on_answer, news.into()));
        }
        effects.push(Effect::Wake(entry.waiter.clone_ref(py)));
    }

    fn finished(&mut self, py: Python<'_>, key: Key, sender: SenderState, out: &mut Vec<Effect>) {
        if let Some(store) = &mut self.store {
            store.logs.detach(key);
        }
        // Its listener goes first, so that `on_done` has run when the reader sees the outcome.
        if let (Some(entry), Some(stream)) = (self.entries.get_mut(&key), self.router.stream(key))
            && let Some(listener) = entry.listener.take()
        {
            let mut snapshot = StreamSnapshot::new(entry.id.clone_ref(py), stream);
            snapshot.needs_cancel = sender == SenderState::Running;
            out.push(Effect::Tell(
                entry.waiter.clone_ref(py),
                listener,
                News::Finished(snapshot).into(),
            ));
        }
        self.open_settled(py, key, out);
        let Some(entry) = self.entries.remove(&key) else { return };
        if entry.is_orphan {
            self.router.remove(key, now());
        }
        out.extend([entry.id.into_any(), entry.waiter.into_any()].map(Effect::Release));
        out.extend(entry.sink.map(|sink| Effect::Release(sink.into_any())));
    }

    pub fn traverse(&self, visit: &PyVisit<'_>) -> Result<(), PyTraverseError> {
        for Entry { waiter, listener, call, on_answer, sink, .. } in self.entries.values() {
            visit.call(sink)?;
            visit.call(waiter)?;
            [listener, call, on_answer].into_iter().try_for_each(|object| visit.call(object))?;
        }
        self.store.iter().try_for_each(|store| store.traverse(visit))?;
        visit.call(&self.owner)
    }
}

impl Effect {
    #[inline]
    pub fn carry_out(self, py: Python<'_>) -> PyResult<()> {
        match self {
            Self::Wake(waiter) => waiter.into_bound(py).get().wake(py),
            Self::Release(object) => {
                object.drop_ref(py);
                Ok(())
            }
            // A read comes here from a raw slot, in which PyO3 does not know that the thread is
            // attached.
            effect => Python::attach(|py| match effect {
                Self::Tell(waiter, listener, news) => tell(waiter.get(), listener.bind(py), *news),
                Self::Owner(owner, event) => NativeConnection::pass_on(owner.bind(py), *event),
                Self::Copy(sink) => sink.into_bound(py).get().source_is_readable(py),
                Self::Flush(owner) => NativeConnection::flush_soon(owner.bind(py)),
                Self::WakeStore(waker) => waker.wake(py),
                Self::Wake(_) | Self::Release(_) => Ok(()),
            }),
        }
    }
}

/// Tells `listener` on the stream's loop: now, if that is the running one.
fn tell(waiter: &Waiter, listener: &Bound<'_, PyAny>, news: News) -> PyResult<()> {
    let (py, scheduler) = (listener.py(), waiter.scheduler.get());
    if scheduler.is_running(py)? {
        return news.deliver(listener).or_else(|error| scheduler.report(py, error));
    }
    let (news, listener) = (Mutex::new(Some(news)), listener.clone().unbind());
    let deliver = PyCFunction::new_closure(py, None, None, move |arguments, _| {
        let news = news.lock().unwrap_or_else(PoisonError::into_inner).take();
        news.map_or(Ok(()), |news| news.deliver(listener.bind(arguments.py())))
    })?;
    // If the loop is closed, nobody is left to tell.
    scheduler.post(py, (deliver,)).map(drop)
}

impl News {
    fn deliver(self, listener: &Bound<'_, PyAny>) -> PyResult<()> {
        match self {
            Self::Started => callbacks::listener::started(listener),
            Self::Granted(limit) => callbacks::listener::granted(listener, limit),
            Self::Answered(snapshot) => listener.call1((snapshot,)).map(drop),
            Self::Finished(snapshot) => callbacks::listener::finished(listener, snapshot),
        }
    }
}
