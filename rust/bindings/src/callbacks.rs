//! Every method and attribute of seqlane's own Python objects that native code uses.
//!
//! Each module here is one interface, and each function takes the object first. The same
//! interfaces are `Protocol`s in `_router/interfaces.py`, which mypy holds the Python classes to, and
//! a test compares the two through `_core.CALLBACKS`.

use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

/// Declares interfaces. A member with parentheses is a method, and one without is an attribute.
macro_rules! interfaces {
    ($(
        $(#[$doc:meta])*
        mod $module:ident as $protocol:ident {
            $($member:ident $(($($argument:ident: $type:ty),*))? -> $result:ty;)*
        }
    )*) => {
        $($(#[$doc])* pub mod $module {
            #[allow(unused_imports, reason = "each interface uses some of them")]
            use super::types::*;

            $(#[inline]
            pub fn $member<'py>(
                object: &Bound<'py, PyAny>
                $($(, $argument: $type)*)?
            ) -> PyResult<$result> {
                let name = pyo3::intern!(object.py(), super::name(stringify!($member)));
                interfaces!(@use object, name $(, ($($argument,)*))?).and_then(FromCallback::from)
            })*
        })*

        /// For each interface, its members with the names of their arguments.
        pub fn describe(py: Python<'_>) -> PyResult<Bound<'_, PyDict>> {
            [$((stringify!($protocol), [$(
                (name(stringify!($member)), None::<&[&str]> $(.or(Some(&[$(stringify!($argument)),*])))?),
            )*].into_py_dict(py)?),)*].into_py_dict(py)
        }
    };
    (@use $object:ident, $name:ident) => { $object.getattr($name) };
    (@use $object:ident, $name:ident, $arguments:expr) => { $object.call_method1($name, $arguments) };
}

/// A member's name in Python, which is its Rust name without any `r#`.
const fn name(identifier: &'static str) -> &'static str {
    if let [b'r', b'#', ..] = identifier.as_bytes() { identifier.split_at(2).1 } else { identifier }
}

interfaces! {
    /// The Python half of a table of streams, which makes its objects.
    mod table as TableHooks {
        stream_class -> Object<'py>;
        error_for(snapshot: StreamSnapshot) -> Object<'py>;
        open_error_for(snapshot: StreamSnapshot) -> Object<'py>;
        refusal(reason: &str, detail: &str, stream_id: Option<Bound<'py, PyString>>) -> Object<'py>;
    }

    /// One attempt at opening a stream.
    mod call as CallFields {
        request -> Object<'py>;
        r#ref -> Object<'py>;
        model -> Object<'py>;
        effort -> Object<'py>;
        stream_id -> Option<Bound<'py, PyString>>;
        first_chunk_timeout -> Option<f64>;
        spent -> f64;
    }

    /// Whoever wants to hear of one stream's life. It is called on the stream's loop.
    mod listener as StreamEvents {
        started() -> ();
        granted(limit: u64) -> ();
        finished(snapshot: StreamSnapshot) -> ();
    }

    /// The Python half of a connection to a sidecar.
    mod connection as ConnectionEvents {
        call_answered(key: u64, result: Bound<'py, PyBytes>) -> ();
        call_failed(key: u64, failure: Object<'py>) -> ();
        stage_changed() -> ();
        streams_finished() -> ();
        noise_received(line: Bound<'py, PyBytes>) -> ();
        typo_found(hint: &str) -> ();
        traced(direction: &str, line: &str) -> ();
    }

    /// The Python half of a sidecar's session, which runs its providers and makes their errors.
    mod providers as ProviderHooks {
        describe(is_for_go_host: bool) -> Object<'py>;
        start(key: u64, offer: Option<Object<'py>>, call: &Object<'py>) -> ();
        cancel(key: u64) -> ();
        fail(key: u64, error: &Bound<'py, PyBaseException>) -> ();
        overflow(key: u64, why: &str) -> ();
        why_not_sent(item: &Object<'py>) -> Object<'py>;
        redact(message: &str) -> Object<'py>;
        shut_down() -> ();
    }

    /// What moves a connection's bytes.
    mod transport as Transport {
        unsent -> u64;
        consumed -> u64;
        in_reach -> bool;
        send(data: Bound<'py, PyBytes>) -> ();
        catch_up() -> ();
        keep_buffer_large(keep: bool) -> ();
        abort(fault: &str) -> ();
    }

    /// Something that has asked a loop's scheduler for a tick.
    mod timed as Timed {
        tick(scheduler: &Bound<'py, Scheduler>, now: f64) -> ();
    }
}

/// What the interfaces' signatures use.
mod types {
    pub use pyo3::exceptions::PyBaseException;
    pub use pyo3::prelude::*;
    pub use pyo3::types::{PyBytes, PyString};

    pub use crate::asyncio::Scheduler;
    pub use crate::stream::StreamSnapshot;

    pub type Object<'py> = Bound<'py, PyAny>;

    /// A type that a callback's result is converted to.
    pub trait FromCallback<'py>: Sized {
        fn from(result: Object<'py>) -> PyResult<Self>;
    }

    impl<'py> FromCallback<'py> for () {
        fn from(_: Object<'py>) -> PyResult<()> {
            Ok(())
        }
    }

    impl<'py> FromCallback<'py> for Object<'py> {
        fn from(result: Object<'py>) -> PyResult<Self> {
            Ok(result)
        }
    }

    macro_rules! extracted {
        ($($type:ty),*) => {$(
            impl<'py> FromCallback<'py> for $type {
                #[inline]
                fn from(result: Object<'py>) -> PyResult<Self> {
                    result.extract().map_err(Into::into)
                }
            }
        )*};
    }
    extracted!(bool, u64, f64, Option<f64>, Option<Bound<'py, PyString>>);
}
