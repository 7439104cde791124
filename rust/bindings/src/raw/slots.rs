//! Makes and reads instances of a class with `__slots__` without looking up any attribute, and
//! lets such a class be called without running its `__init__`.
//!
//! `tests/values/test_native.py` compares both with what Python itself does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use pyo3::exceptions::{PySystemError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};

/// Direct access to the named slots of one class.
///
/// Invariant: each of `members` describes an object slot of `class`, which owns the descriptions.
pub struct Slots {
    class: Py<PyType>,
    members: Vec<*mut ffi::PyMemberDef>,
}

// SAFETY: the descriptions never change, and live as long as `class`.
unsafe impl Send for Slots {}
unsafe impl Sync for Slots {}

impl Slots {
    /// Fails unless `class` derives straight from `object` and declares each of `names` as a slot.
    pub fn new<'py>(class: &Bound<'py, PyType>, names: &[Bound<'py, PyString>]) -> PyResult<Self> {
        let member = |name| {
            let descriptor = class.getattr(name)?;
            // SAFETY: the descriptor is alive, and its type is checked before its fields are read.
            unsafe {
                let fields = descriptor.as_ptr().cast::<ffi::PyMemberDescrObject>();
                if descriptor.get_type_ptr() == &raw mut ffi::PyMemberDescr_Type
                    && (*fields).d_common.d_type == class.as_type_ptr()
                    && (*class.as_type_ptr()).tp_base == &raw mut ffi::PyBaseObject_Type
                    && (*(*fields).d_member).type_code == ffi::Py_T_OBJECT_EX
                {
                    return Ok((*fields).d_member);
                }
            }
            Err(PyTypeError::new_err(format!("{name} is not a slot of {class}")))
        };
        let members = names.iter().map(member).collect::<PyResult<_>>()?;
        Ok(Self { class: class.clone().unbind(), members })
    }

    pub fn class(&self) -> &Py<PyType> {
        &self.class
    }

    /// Makes an instance with `values` in its slots, in order.
    #[inline]
    pub fn instantiate<'py>(
        &self,
        py: Python<'py>,
        values: impl IntoIterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: this allocates as `object.__new__` does, with every slot null. Each offset is
        // that of a slot, which takes over the value's reference.
        unsafe {
            let instance = ffi::PyType_GenericAlloc(self.class.as_ptr().cast(), 0);
            let instance = Bound::from_owned_ptr_or_err(py, instance)?;
            for (&member, value) in self.members.iter().zip(values) {
                let slot = instance.as_ptr().byte_offset((*member).offset);
                slot.cast::<*mut ffi::PyObject>().write(value.into_ptr());
            }
            Ok(instance)
        }
    }

    /// The value in slot `index`, or `None` unless `instance` is exactly of the class.
    #[inline]
    pub fn get<'py>(
        &self,
        instance: &Bound<'py, PyAny>,
        index: usize,
    ) -> Option<PyResult<Bound<'py, PyAny>>> {
        (instance.get_type_ptr() == self.class.as_ptr().cast()).then(|| {
            // SAFETY: the member describes a slot of this very class.
            unsafe {
                let value = ffi::PyMember_GetOne(instance.as_ptr().cast(), self.members[index]);
                Bound::from_owned_ptr_or_err(instance.py(), value)
            }
        })
    }

    /// Sends calls of the class, but not of its subclasses, to `C`.
    pub fn install<C: Constructor>(&self, _attached: Python<'_>) {
        let class = self.class.as_ptr().cast::<ffi::PyTypeObject>();
        // SAFETY: `type` calls a class through `tp_vectorcall` if it is set, and no subclass
        // inherits it. `allocate` does what the function that it replaces does. This runs while
        // the class's module is imported, before anyone else can call it.
        unsafe {
            (*class).tp_vectorcall = Some(call::<C>);
            (*class).tp_alloc = Some(allocate);
        }
    }
}

/// The default allocator, under an address of our own.
///
/// CPython 3.14 turns a frequent call of a class into a call of its `__init__`, passing over
/// `tp_vectorcall`, unless the class has an allocator of its own.
unsafe extern "C" fn allocate(
    class: *mut ffi::PyTypeObject,
    items: ffi::Py_ssize_t,
) -> *mut ffi::PyObject {
    // SAFETY: the caller of a `tp_alloc` meets the same conditions.
    unsafe { ffi::PyType_GenericAlloc(class, items) }
}

/// A call's arguments, as the interpreter passes them.
pub struct Arguments<'a, 'py> {
    pub positional: &'a [Bound<'py, PyAny>],
    pub keywords: &'a [Bound<'py, PyAny>],
    pub keyword_values: &'a [Bound<'py, PyAny>],
}

/// Makes instances in place of a class's `__init__`. See [`Slots::install`].
pub trait Constructor {
    fn construct<'py>(
        class: &Bound<'py, PyAny>,
        arguments: Arguments<'_, 'py>,
    ) -> PyResult<Bound<'py, PyAny>>;
}

/// Lets PyO3 free the objects that a [`Constructor`] has dropped.
///
/// PyO3 does not know that a constructor is attached, so it keeps each `Py` and `PyErr` that one
/// drops until it is next called. Telling it would slow every call, so the rare paths use this.
#[cold]
pub fn release_dropped() {
    Python::try_attach(|_| ());
}

unsafe extern "C" fn call<C: Constructor>(
    class: *mut ffi::PyObject,
    values: *const *mut ffi::PyObject,
    count_and_flag: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: by the vectorcall protocol we are attached, `keywords` is null or a tuple, and
    // `values` holds the positional arguments and then one for each keyword, or is null if there
    // are none. A `Bound` is laid out as a pointer. No panic gets past `catch_unwind`.
    unsafe {
        let py = Python::assume_attached();
        let class = Borrowed::from_ptr(py, class);
        let keywords =
            Borrowed::from_ptr_or_opt(py, keywords).map(|k| k.cast_unchecked::<PyTuple>());
        let keywords = keywords.as_ref().map_or(&[][..], |keywords| keywords.as_slice());
        let count = ffi::PyVectorcall_NARGS(count_and_flag) as usize;
        let values = match count + keywords.len() {
            0 => &[],
            all => slice::from_raw_parts(values.cast::<Bound<'_, PyAny>>(), all),
        };
        let (positional, keyword_values) = values.split_at(count);
        let arguments = Arguments { positional, keywords, keyword_values };
        catch_unwind(AssertUnwindSafe(|| C::construct(&class, arguments)))
            .unwrap_or_else(|_| Err(PySystemError::new_err("seqlane panicked")))
            .map_or_else(
                |error| {
                    error.restore(py);
                    release_dropped();
                    ptr::null_mut()
                },
                Bound::into_ptr,
            )
    }
}
