//! The `tidegate._native` module: frozen classes that convert arguments and call the engine.

mod arguments;
mod awaitable;
mod binding;
mod blocks;
mod call;
mod catalogue;
mod checkpoint;
mod clock;
mod counting;
mod decide;
mod decision;
mod demand;
mod errand;
mod grant;
mod headers;
mod hooks;
mod key;
mod labels;
mod leases;
mod limiter;
mod message;
mod outbound;
mod permits;
mod policy;
#[allow(unsafe_code)]
mod raw;
mod refusals;
mod replay;
mod request;
mod selection;
mod shedder;
mod state;
mod stored;
mod ticket;
mod waiting;
mod web;
mod zones;

use pyo3::prelude::*;

#[pymodule(name = "_native")]
mod native {
    use pyo3::prelude::*;

    #[cfg(target_os = "linux")]
    #[pymodule_export]
    use super::state::create_in_memory;
    #[pymodule_export]
    use super::{
        arguments::{Patience, to_nanos},
        binding::{Binding, rebind_all},
        call::{Call, Part, PyOp},
        catalogue::PyListing,
        checkpoint::{Checkpoint, note_decision, note_spend, pass_limits},
        clock::ManualTime,
        decision::Decision,
        errand::{draw, errands_before, return_of},
        grant::Grant,
        hooks::{StoreUnavailable, install_hooks},
        key::encode_key,
        labels::{fingerprint, label, mark_of, sha256},
        leases::Leases,
        limiter::Core,
        message::Message,
        outbound::{Lane, Trip, read_hints},
        policy::PyPolicy,
        raw::own_hot_methods,
        refusals::PyRefusals,
        replay::Replay,
        request::Reader,
        selection::Selection,
        shedder::{Shedder, Visit},
        state::{Owner, PyBudget, PyPool, PyTable, lock_if_idle},
        stored::{MalformedState, step},
        ticket::{Listener, PyTicket, calendar_nanos, real_nanos},
        waiting::PySignal,
        web::{Networks, Paths, PyProxies},
    };
    use crate::algorithm::{FOREVER, Outcome, traits};
    use crate::store::{MOST_KEYS, Segment, clock_offset, process};

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        process::watch_forks();
        super::hooks::host_the_store();
        super::hooks::warm_up(module.py())?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))?;
        module.add("DEBUG_BUILD", cfg!(debug_assertions))?;
        module.add("SEGMENT_FORMAT", Segment::FORMAT)?;
        module.add("SEGMENT_PREAMBLE_BYTES", Segment::PREAMBLE_BYTES)?;
        module.add("SEGMENT_HEADER_BYTES", Segment::HEADER_BYTES)?;
        module.add("CLOCK_OFFSET", clock_offset())?;
        module.add("MOST_KEYS", MOST_KEYS)?;
        let twins = traits::ALL.map(|it| (it.lua.1, it.lua.0));
        module.add("LUA_TWINS", std::collections::HashMap::from(twins))?;
        module.add("FOREVER", FOREVER)?;
        module.add("LIMITED", Outcome::Limited as u8)?;
        module.add("PAUSED", Outcome::Paused as u8)
    }
}
