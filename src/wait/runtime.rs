//! A runtime for pyo3-async-runtimes with no thread: whoever wakes a task polls it.
//!
//! Tokio's threads would be missing after `fork` and would race the interpreter's exit.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll};

use async_task::{Runnable, Task};
use pyo3_async_runtimes::TaskLocals;
use pyo3_async_runtimes::generic::{ContextExt, JoinError, Runtime};

pub struct Threadless;

/// Dropping it lets the task run on.
pub struct Handle(Option<Task<()>>);

impl Future for Handle {
    type Output = Result<(), Never>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.0 {
            Some(task) => Pin::new(task).poll(context).map(Ok),
            None => Poll::Ready(Ok(())),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(task) = self.0.take() {
            task.detach();
        }
    }
}

pub enum Never {}

impl JoinError for Never {
    fn is_panic(&self) -> bool {
        match *self {}
    }

    fn into_panic(self) -> Box<dyn Any + Send> {
        match self {}
    }
}

impl Runtime for Threadless {
    type JoinError = Never;
    type JoinHandle = Handle;

    fn spawn<F: Future<Output = ()> + Send + 'static>(future: F) -> Handle {
        let (runnable, task) = async_task::spawn(future, |woken: Runnable| _ = woken.run());
        runnable.run();
        Handle(Some(task))
    }

    fn spawn_blocking<F: FnOnce() + Send + 'static>(call: F) -> Handle {
        call();
        Handle(None)
    }
}

/// The futures run here never call back into Python, so they need no task-local state.
impl ContextExt for Threadless {
    fn scope<F, R>(_: TaskLocals, future: F) -> Pin<Box<dyn Future<Output = R> + Send>>
    where
        F: Future<Output = R> + Send + 'static,
    {
        Box::pin(future)
    }

    fn get_task_locals() -> Option<TaskLocals> {
        None
    }
}
