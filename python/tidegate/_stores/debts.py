"""What quotas admit while their store is down, to be charged once when it is back.

Amounts add up in the host's segment, so they outlive a worker. A call that the store may have run
is kept whole, with the token by which the store knows a repeat.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable

from .._base.driver import Driver
from .._native import Call, Op, Part
from .breaker import Failure

Charge = Callable[[Driver, Call], Awaitable[dict[Part, Failure]]]


class Debts:
    def __init__(self) -> None:
        #: For each key that this process knows to be in debt, a call to charge it with.
        self._debtors: dict[tuple[bytes, bytes], Call] = {}
        self._unconfirmed: list[Call] = []

    def incur(self, call: Call, parts: Iterable[Part], *, maybe_ran: bool) -> None:
        for part in parts:
            if part.budget.stored.owed and part.cost:
                charge = call.repeated_as_charge(part)
                if maybe_ran:
                    self._unconfirmed.append(charge)
                else:
                    self._debtors[part.budget.stored.digest, part.key] = charge
                    part.budget.stored.owed.add_debt(part.key, part.cost)

    def forgive(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if owed := part.budget.stored.owed:
                owed.take_debt(part.key, part.cost)

    async def pay_for(self, driver: Driver, charge: Charge, call: Call) -> None:
        """Before a call, so that it is decided on the whole count."""
        for part in call.parts:
            if (owed := part.budget.stored.owed) and (amount := owed.take_debt(part.key)):
                self._unconfirmed.append(call.replace(Op.CHARGE, [part.costing(amount)]))
        while self._unconfirmed:
            try:
                debt = self._unconfirmed.pop()
            except IndexError:  # Another thread has it.
                return
            is_paid = False
            try:
                is_paid = not await charge(driver, debt)
            finally:
                if not is_paid:
                    self._unconfirmed.append(debt)
            if not is_paid:
                return

    async def pay_all(
        self, driver: Driver, charge: Charge, is_down: Callable[[Call], bool]
    ) -> None:
        for call in self._unconfirmed[:1]:
            await self.pay_for(driver, charge, call)
        for debtor, call in [*self._debtors.items()]:
            if not is_down(call):
                self._debtors.pop(debtor, None)
                await self.pay_for(driver, charge, call)
