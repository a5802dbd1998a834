//! The `tidegate._native` module: frozen classes that convert arguments and call the engine.

mod arguments;
mod asgi;
mod calls;
mod decision;
mod grant;
mod headers;
mod key;
mod limiter;
mod package;
mod parts;
mod policy;
#[allow(unsafe_code)]
mod raw;
mod request;
mod route;
mod state;
mod waiting;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        arguments::to_nanos,
        asgi::{direct_client, with_headers},
        decision::Decision,
        grant::Grant,
        limiter::Core,
        parts::{Op, run_local},
        policy::PyPolicy,
        raw::own_hot_methods,
        route::{Route, rebind_all},
        state::{ManualTime, PyPlace, PySegment, PyTable},
        waiting::{PySignal, PyTicket, wake_waiters},
    };
    use crate::algorithm::{FOREVER, Outcome};
    use crate::store::{MOST_KEYS, Segment, process};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        process::watch_forks();
        super::package::host_the_store();
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("DEBUG_BUILD", cfg!(debug_assertions))?;
        module.add("SEGMENT_FORMAT", Segment::FORMAT)?;
        module.add("SEGMENT_PREAMBLE_BYTES", Segment::PREAMBLE_BYTES)?;
        module.add("SEGMENT_HEADER_BYTES", Segment::HEADER_BYTES)?;
        module.add("MOST_KEYS", MOST_KEYS)?;
        module.add("FOREVER", FOREVER)?;
        module.add("ALLOWED", Outcome::Allowed as u8)?;
        module.add("BUSY", Outcome::Busy as u8)?;
        module.add("LIMITED", Outcome::Limited as u8)?;
        module.add("PAUSED", Outcome::Paused as u8)?;
        module.add("FINAL", Outcome::Final as u8)
    }
}
