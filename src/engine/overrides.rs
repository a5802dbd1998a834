//! What an operator has set for one limit, as the budgets that its calls then go to.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::Budget;
use super::adaptive::Variants;
use crate::algorithm::FOREVER;
use crate::store::{Clock, Log};

/// The words of one setting. Those after the first six are for people.
const SETTING_WORDS: usize = 13;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    /// As the program has it.
    #[default]
    Declared,
    Enforce,
    DryRun,
    Off,
}

/// As `_stores/settings.py` writes it.
#[derive(Clone, Copy, PartialEq)]
struct Setting {
    /// 0 for a mode, which is for every period of the limit.
    shape: u64,
    /// 0 for every key.
    key: u64,
    /// A mode's number, or the bits of an amount.
    value: u64,
    /// On the system clock.
    until: u64,
}

/// A budget with another amount, and when that ends.
struct Override(Budget, u64);

impl Override {
    #[inline(always)]
    fn budget(&self) -> Option<&Budget> {
        (self.1 == FOREVER || Clock::System.now() < self.1).then_some(&self.0)
    }
}

struct InForce {
    version: AtomicU32,
    settings: Vec<Setting>,
    /// The declared amount in the mode that is set.
    usual: Budget,
    variants: Option<Variants>,
    for_all: Option<Override>,
    by_key: HashMap<u64, Override>,
    /// Has a bit for each of those keys, to spare most others the lookup.
    filter: [u64; 64],
}

/// A decision may be using an earlier state, so each is kept. Only an operator adds one.
pub struct Overrides {
    /// What settings call the limit's name, and its algorithm and period.
    pub limit: u64,
    shape: u64,
    states: Log<InForce>,
}

#[inline(always)]
fn bit_of(hash: u64) -> (usize, u64) {
    ((hash >> 58) as usize, 1 << (hash >> 52 & 63))
}

impl Overrides {
    pub fn new(limit: u64, shape: u64) -> Self {
        let states = Log::default();
        Self {
            limit,
            shape,
            states,
        }
    }

    #[cold]
    fn refresh(&self, declared: &Budget) -> &InForce {
        let (version, words) = declared.table.pool().settings();
        let own = words
            .as_chunks::<SETTING_WORDS>()
            .0
            .iter()
            .filter_map(|words| {
                let [_store, limit, shape, key, value, until, ..] = *words;
                let is_own = limit == self.limit && [0, self.shape].contains(&shape);
                is_own.then_some(Setting {
                    shape,
                    key,
                    value,
                    until,
                })
            });
        let settings: Vec<_> = own.collect();
        if let Some(same) = (self.states.newest_first().next()).filter(|it| it.settings == settings)
        {
            same.version.store(version, Relaxed);
            return same;
        }
        let mode = match settings.iter().find(|it| it.shape == 0).map(|it| it.value) {
            Some(1) => Mode::Enforce,
            Some(2) => Mode::DryRun,
            Some(3) => Mode::Off,
            _ => Mode::Declared,
        };
        let usual = Budget {
            mode,
            overrides: None,
            ..declared.clone()
        };
        let (mut for_all, mut by_key, mut filter) = (None, HashMap::new(), [0; 64]);
        for setting in settings.iter().filter(|it| it.shape != 0) {
            let Some(policy) = declared.policy.with_amount(f64::from_bits(setting.value)) else {
                continue;
            };
            let changed = Override(
                Budget {
                    policy,
                    ..usual.clone()
                },
                setting.until,
            );
            if setting.key == 0 {
                for_all = Some(changed);
            } else {
                let hash = declared.table.salted(setting.key);
                filter[bit_of(hash).0] |= bit_of(hash).1;
                by_key.insert(hash, changed);
            }
        }
        let version = version.into();
        self.states.push(InForce {
            variants: declared.adaptive.as_ref().map(|it| it.variants()),
            version,
            settings,
            usual,
            for_all,
            by_key,
            filter,
        })
    }
}

impl Budget {
    /// The budget that decides for a key. `hash` is asked only if keys may differ.
    #[inline(always)]
    pub fn in_force(&self, hash: impl Fn() -> u64) -> &Self {
        let version = self.table.pool().settings_version();
        let is_plain = version == 0 && self.adaptive.is_none();
        let Some(overrides) = self.overrides.as_ref().filter(|_| !is_plain) else {
            return self;
        };
        let state = match overrides.states.newest_first().next() {
            Some(state) if state.version.load(Relaxed) == version => state,
            _ => overrides.refresh(self),
        };
        if !state.by_key.is_empty()
            && let hash = hash()
            && state.filter[bit_of(hash).0] & bit_of(hash).1 != 0
            && let Some(own) = state.own_budget(hash)
        {
            return own;
        }
        match (
            state.for_all.as_ref().and_then(Override::budget),
            &self.adaptive,
            &state.variants,
        ) {
            (Some(budget), ..) => budget,
            (None, Some(adaptive), Some(variants)) => {
                adaptive.budget_for(&state.usual, variants, hash())
            }
            _ => &state.usual,
        }
    }
}

impl InForce {
    #[inline(never)]
    fn own_budget(&self, hash: u64) -> Option<&Budget> {
        self.by_key.get(&hash)?.budget()
    }
}
