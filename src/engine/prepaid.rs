//! Spends a remote limit from this server's `Stock`, and says when to buy more or give some back.

use smallvec::SmallVec;

use super::{Budget, Claim};
use crate::algorithm::{Ask, FOREVER, Lot, Stock, Usage, Verdict};
use crate::store::{Clock, Step};

/// None if there was no room to keep the change.
struct OnStock<'a, F>(&'a Clock, F);

impl<T, F: Fn(&mut Stock, u64) -> T> Step for OnStock<'_, F> {
    type Output = Option<T>;

    #[inline(always)]
    fn run(&self, usage: &mut impl Usage, _: u64) -> Option<T> {
        let before = Stock::read(usage);
        let mut stock = before;
        let output = (self.1)(&mut stock, self.0.now());
        (stock == before || stock.write(usage)).then_some(output)
    }
}

/// What to ask the store for.
#[derive(Clone, Copy)]
pub struct Order {
    pub units: u64,
    pub name: u64,
    pub life: u64,
}

impl Claim<'_> {
    /// A key with no stock is passed over unless `may_add`.
    #[inline(always)]
    fn on_stock<T>(&self, may_add: bool, change: impl Fn(&mut Stock, u64) -> T) -> Option<T> {
        let Budget {
            stock,
            table,
            clock,
            ..
        } = self.budget;
        let stock = stock.as_ref()?;
        let hash = stock.salted(table.salted(self.hash));
        (may_add || stock.has(hash))
            .then(|| stock.update(hash, &OnStock(clock, change), clock).ok()?)?
    }

    #[inline(always)]
    fn draw<const FIGURES: bool>(&self, spend: bool) -> Option<Verdict> {
        let (budget, policy) = (self.budget, &self.budget.policy);
        let limit = (!budget.is_lenient()).then(|| policy.limit())?;
        let lot = self.on_stock(false, |stock, now| stock.draw(now, limit, self.cost, spend))??;
        let mut verdict = Verdict {
            receipt: lot.receipt,
            ..Verdict::default()
        };
        if FIGURES {
            // The stand-in has the store's last figures, in which all of the lot is spent.
            let look = Ask {
                cost: 0,
                spend: false,
                longest_turn: FOREVER,
            };
            let known = budget.decide::<true>(self.hash, look);
            verdict.used = known.used.saturating_sub(lot.units);
            verdict.remaining = limit.saturating_sub(verdict.used);
            verdict.reset = known.reset.saturating_sub(policy.least_wait(lot.units + 1));
        }
        Some(verdict)
    }

    pub fn note_granted(&self) {
        if let Some(terms) = self.budget.policy.prepayment().filter(|_| self.cost > 0) {
            self.on_stock(true, |stock, now| {
                stock.note_spend(now, terms.life, self.cost)
            });
        }
    }

    pub fn is_in_stock(&self) -> bool {
        self.draw::<false>(false).is_some()
    }

    /// For a call that goes to the store: what is left to give back, and if `may_buy`, an order.
    pub fn restock(&self, may_buy: bool) -> (Option<Lot>, Option<Order>) {
        let (policy, is_enforced) = (&self.budget.policy, !self.budget.is_lenient());
        let terms = (policy.prepayment()).filter(|_| may_buy && is_enforced && self.cost > 0);
        let errands = self.on_stock(false, |stock, now| {
            let leftover = stock.clear();
            let order = terms.and_then(|terms| {
                let units = stock.order(now, policy, self.cost)?;
                Some(Order {
                    units,
                    name: stock.latest_order(),
                    life: terms.life,
                })
            });
            (leftover, order)
        });
        errands.unwrap_or_default()
    }

    /// Before a change that the next call must see, such as a pause.
    pub fn close_stock(&self) -> Option<Lot> {
        self.on_stock(false, |stock, _| {
            stock.cancel_order();
            stock.clear()
        })?
    }

    /// False if the lot must go back. `reset` is the store's figure after the purchase.
    pub fn shelve(&self, order: Order, lot: Lot, reset: u64) -> bool {
        let usable = self.budget.policy.usable_for(order.life, reset);
        let times = (order.life, usable.saturating_sub(Clock::SLACK));
        self.on_stock(false, |stock, now| {
            stock.shelve(now, order.name, lot, times)
        }) == Some(true)
    }

    /// Takes out what is left of an order, unless a later one has.
    pub fn leftover_of(&self, order: Order) -> Option<Lot> {
        self.on_stock(false, |stock, _| {
            (stock.latest_order() == order.name).then(|| stock.clear())
        })??
    }
}

/// A verdict for each claim, if each has its cost in stock. Otherwise nothing is spent.
#[inline(always)]
pub fn draw_all<const FIGURES: bool>(
    claims: &[Claim],
    spend: bool,
) -> Option<SmallVec<Verdict, 4>> {
    let mut verdicts = SmallVec::<Verdict, 4>::new();
    for claim in claims {
        if let Some(verdict) = claim.draw::<FIGURES>(spend) {
            verdicts.push(verdict);
            continue;
        }
        for (drawn, verdict) in claims.iter().zip(&verdicts).filter(|_| spend) {
            drawn.on_stock(false, |stock, _| {
                stock.put_back(verdict.receipt, drawn.cost)
            });
        }
        return None;
    }
    Some(verdicts)
}
