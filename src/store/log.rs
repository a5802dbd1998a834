//! A list that only grows, so that references into it stay good with no lock to inherit at fork.

use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

struct Node<T> {
    value: T,
    older: *mut Node<T>,
}

pub struct Log<T> {
    newest: AtomicPtr<Node<T>>,
    owns: PhantomData<T>,
}

impl<T> Default for Log<T> {
    fn default() -> Self {
        Self {
            newest: AtomicPtr::new(null_mut()),
            owns: PhantomData,
        }
    }
}

impl<T: Send + Sync> Log<T> {
    pub fn push(&self, value: T) -> &T {
        let older = null_mut();
        let node = Box::into_raw(Box::new(Node { value, older }));
        _ = self.newest.try_update(AcqRel, Acquire, |older| {
            // SAFETY: no other thread sees the node until this update succeeds.
            unsafe { (*node).older = older };
            Some(node)
        });
        // SAFETY: a published node is never changed, and is freed only when the log is dropped.
        unsafe { &(*node).value }
    }

    #[inline(always)]
    pub fn newest_first(&self) -> impl Iterator<Item = &T> {
        let mut next = self.newest.load(Acquire);
        std::iter::from_fn(move || {
            // SAFETY: as in `push`.
            let node = unsafe { next.as_ref() }?;
            next = node.older;
            Some(&node.value)
        })
    }
}

impl<T> Drop for Log<T> {
    fn drop(&mut self) {
        let mut next = *self.newest.get_mut();
        while !next.is_null() {
            // SAFETY: each node came from `Box::into_raw`, and nothing borrows the log any more.
            next = unsafe { Box::from_raw(next) }.older;
        }
    }
}
