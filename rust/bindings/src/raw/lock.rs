//! A lock for state that only threads attached to the interpreter touch.
//!
//! A token passes a dozen such locks on its way to its reader, and their atomic instructions were a
//! large part of its cost. Where there is a GIL, that already keeps other threads out.

#[cfg(not(Py_GIL_DISABLED))]
pub use with_gil::{AttachedGuard, AttachedLock};
#[cfg(Py_GIL_DISABLED)]
pub use without_gil::{AttachedGuard, AttachedLock};

#[cfg(not(Py_GIL_DISABLED))]
mod with_gil {
    use std::cell::{RefCell, RefMut};

    pub type AttachedGuard<'a, T> = RefMut<'a, T>;

    /// A lock that relies on the GIL. A thread locks it only while attached, and neither runs
    /// Python code nor detaches until it has unlocked it. Locking it twice panics.
    #[derive(Default)]
    pub struct AttachedLock<T>(RefCell<T>);

    // SAFETY: an attached thread holds the GIL, so no two threads use the `RefCell` at once. This
    // crate's only other thread, which writes a sidecar's frames, uses a `Mutex`.
    unsafe impl<T: Send> Sync for AttachedLock<T> {}

    impl<T> AttachedLock<T> {
        pub fn new(value: T) -> Self {
            Self(RefCell::new(value))
        }

        #[inline(always)]
        pub fn lock(&self) -> AttachedGuard<'_, T> {
            self.0.borrow_mut()
        }

        /// Locks it unless it is held. The garbage collector uses this, as it can run at any time.
        pub fn try_lock(&self) -> Option<AttachedGuard<'_, T>> {
            self.0.try_borrow_mut().ok()
        }
    }
}

#[cfg(Py_GIL_DISABLED)]
mod without_gil {
    use std::sync::{Mutex, MutexGuard, PoisonError};

    pub type AttachedGuard<'a, T> = MutexGuard<'a, T>;

    #[derive(Default)]
    pub struct AttachedLock<T>(Mutex<T>);

    impl<T> AttachedLock<T> {
        pub fn new(value: T) -> Self {
            Self(Mutex::new(value))
        }

        #[inline(always)]
        pub fn lock(&self) -> AttachedGuard<'_, T> {
            self.0.lock().unwrap_or_else(PoisonError::into_inner)
        }

        pub fn try_lock(&self) -> Option<AttachedGuard<'_, T>> {
            self.0.try_lock().ok()
        }
    }
}
