//! A value that is seldom replaced, and that lives on for the calls which are still using it.

#[cfg(not(Py_GIL_DISABLED))]
mod cell {
    use std::cell::UnsafeCell;
    use std::rc::Rc;

    use pyo3::Python;

    pub type Held<T> = Rc<T>;

    /// The GIL guards the count, which so costs a decision no atomic operation.
    pub struct Current<T>(UnsafeCell<Option<Rc<T>>>);

    // SAFETY: the cell and the counts change only with the GIL held. Each method takes its token,
    // an `Rc` cannot enter `detach`, and the Python object that owns the cell is freed under it.
    unsafe impl<T: Send + Sync> Sync for Current<T> {}
    // SAFETY: as above.
    unsafe impl<T: Send + Sync> Send for Current<T> {}

    impl<T> Current<T> {
        pub fn empty() -> Self {
            Self(UnsafeCell::new(None))
        }

        #[inline(always)]
        pub fn get(&self, _: Python<'_>) -> Option<Held<T>> {
            // SAFETY: no other reference to the cell's contents outlives a method of it.
            unsafe { (*self.0.get()).clone() }
        }

        pub fn set(&self, _: Python<'_>, value: T) -> Held<T> {
            let held = Rc::new(value);
            // SAFETY: as in `get`. The old value is dropped afterwards, which may run Python code.
            let old = unsafe { (*self.0.get()).replace(Rc::clone(&held)) };
            drop(old);
            held
        }
    }
}

// Only a free-threaded build needs it, which Cargo.toml has no way to say.
use arc_swap as _;

#[cfg(Py_GIL_DISABLED)]
mod cell {
    use std::ops::Deref;
    use std::sync::Arc;

    use arc_swap::{ArcSwapOption, Guard};
    use pyo3::Python;

    pub struct Held<T>(Guard<Option<Arc<T>>>);

    impl<T> Deref for Held<T> {
        type Target = T;

        #[inline(always)]
        fn deref(&self) -> &T {
            self.0.as_deref().expect("only a value is held")
        }
    }

    /// Readers write nothing that other threads read.
    pub struct Current<T>(ArcSwapOption<T>);

    impl<T> Current<T> {
        pub fn empty() -> Self {
            Self(ArcSwapOption::empty())
        }

        #[inline(always)]
        pub fn get(&self, _: Python<'_>) -> Option<Held<T>> {
            Some(self.0.load()).filter(|it| it.is_some()).map(Held)
        }

        pub fn set(&self, _: Python<'_>, value: T) -> Held<T> {
            let value = Some(Arc::new(value));
            self.0.store(value.clone());
            Held(Guard::from_inner(value))
        }
    }
}

pub use cell::{Current, Held};
