//! A counter. The one entry is the end of the open window and what it has admitted.

use super::lua::Terms;
use super::{Algorithm, Entry, LARGEST_COUNT, Traits, Usage, World, seconds, traits};

#[derive(Clone, Copy, Debug)]
pub struct FixedWindow {
    pub limit: u64,
    pub window: u64,
    pub aligned: bool,
}

impl Algorithm for FixedWindow {
    #[inline(always)]
    fn traits(&self) -> &'static Traits {
        &traits::FIXED_WINDOW
    }

    #[inline(always)]
    fn period(&self) -> u64 {
        self.window
    }

    fn arguments(&self) -> String {
        let aligned = if self.aligned { ", aligned=True" } else { "" };
        format!(
            "limit={}, window={}{aligned}",
            self.limit,
            seconds(self.window)
        )
    }

    fn lua_settings(&self, _: u64, terms: &mut Terms) {
        terms.flag(self.aligned).time(self.window);
    }

    #[inline(always)]
    fn limit(&self) -> u64 {
        self.limit
    }

    #[inline(always)]
    fn wait(&self, usage: &mut impl Usage, now: u64, cost: u64, _: &impl World) -> u64 {
        let open = usage.newest();
        if open.count + cost <= self.limit {
            0
        } else {
            open.time.saturating_sub(now)
        }
    }

    #[inline(always)]
    fn spend(
        &self,
        usage: &mut impl Usage,
        now: u64,
        cost: u64,
        world: &impl World,
    ) -> Option<u64> {
        let open = usage.newest();
        let time = match usage.entries() {
            0 if self.aligned => world.next_edge(now, self.window),
            0 => now + self.window,
            _ => open.time,
        };
        let count = (open.count + cost).min(LARGEST_COUNT);
        usage.replace(Entry { time, count });
        Some(time)
    }

    fn give_back(&self, usage: &mut impl Usage, _: u64, cost: u64, receipt: Option<u64>) {
        let Entry { time, count } = usage.newest();
        if usage.entries() > 0 && receipt.is_none_or(|end| end == time) {
            let count = count.saturating_sub(cost);
            usage.replace(Entry { time, count });
            usage.trim();
        }
    }
}
