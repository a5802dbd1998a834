//! What the rest of the package may know of an algorithm. No other code tells one from another.

#[derive(Debug, PartialEq, Eq)]
pub struct Traits {
    /// Part of the name that state is stored under.
    pub kind: &'static str,
    /// The Python class.
    pub class: &'static str,
    /// Usage ends with a release, not with time.
    pub holds_permits: bool,
    /// Callers sleep until their turn.
    pub paces: bool,
    /// A spend can be given back.
    pub can_refund: bool,
    /// The limit holds over every span of the period.
    pub is_ceiling: bool,
    /// Units come back one by one at a rate, so the time to rest says how much is used.
    pub earns_steadily: bool,
    /// It follows the calendar, and must not be forgotten at a restart or in an outage.
    pub must_last: bool,
    /// It follows a server's answers, and is kept on the host that hears them.
    pub is_learnt: bool,
    /// The function and file of its Lua twin, and the number that a script knows it by.
    pub lua: (&'static str, u8),
}

pub const TOKEN_BUCKET: Traits = Traits {
    kind: "token_bucket",
    class: "TokenBucket",
    holds_permits: false,
    paces: false,
    can_refund: true,
    is_ceiling: false,
    earns_steadily: true,
    must_last: false,
    is_learnt: false,
    lua: ("bucket", 1),
};

pub const LEAKY_BUCKET: Traits = Traits {
    kind: "leaky_bucket",
    class: "LeakyBucket",
    paces: true,
    can_refund: false,
    ..TOKEN_BUCKET
};

pub const FIXED_WINDOW: Traits = Traits {
    kind: "fixed_window",
    class: "FixedWindow",
    holds_permits: false,
    paces: false,
    can_refund: true,
    is_ceiling: false,
    earns_steadily: false,
    must_last: false,
    is_learnt: false,
    lua: ("fixed_window", 2),
};

pub const SLIDING_WINDOW: Traits = Traits {
    kind: "sliding_window",
    class: "SlidingWindow",
    lua: ("sliding", 3),
    ..FIXED_WINDOW
};

pub const SLIDING_LOG: Traits = Traits {
    kind: "sliding_log",
    class: "SlidingLog",
    is_ceiling: true,
    ..SLIDING_WINDOW
};

pub const CONCURRENCY: Traits = Traits {
    kind: "concurrency",
    class: "Concurrency",
    holds_permits: true,
    paces: false,
    can_refund: false,
    is_ceiling: false,
    earns_steadily: false,
    must_last: false,
    is_learnt: false,
    lua: ("permits", 4),
};

pub const QUOTA: Traits = Traits {
    kind: "quota",
    class: "Quota",
    must_last: true,
    lua: ("quota", 5),
    ..FIXED_WINDOW
};

/// This and the next never reach a remote store, so no script knows their numbers.
pub const LEARNT_LIMIT: Traits = Traits {
    kind: "learnt_limit",
    class: "LearntLimit",
    is_learnt: true,
    lua: ("", 0),
    ..FIXED_WINDOW
};

pub const OFF: Traits = Traits {
    kind: "off",
    class: "Off",
    lua: ("", 0),
    ..FIXED_WINDOW
};

pub const ALL: [&Traits; 7] = [
    &QUOTA,
    &TOKEN_BUCKET,
    &LEAKY_BUCKET,
    &FIXED_WINDOW,
    &SLIDING_WINDOW,
    &SLIDING_LOG,
    &CONCURRENCY,
];
