"""Which budget a limit gets, by how it is declared and what it is handed to."""

from collections.abc import Callable
from functools import partial

from .._base.frames import caller
from .members import Member, Members, Placement
from .names import Namer, is_top_level, name_for_function, name_of_place, next_name


def declare(members: Members) -> None:
    """For a limiter that the user's code has just made."""
    frame = caller()
    top_level = is_top_level(frame)
    for _, member in members:
        if (top_level or member.placement.store) and not member.in_use:
            _share(member, partial(next_name, frame))


def combine(members: Members, given: Placement) -> None:
    """For an `AllOf`, or a middleware's rule: members take from `given` what they lack."""
    moves = [
        (member, _filled_in(member, given._replace(name=name)))
        for (_, member), name in zip(members, _names(given.name, members), strict=True)
    ]
    seen: set[object] = set()
    for member, (name, _, store, clock) in moves:
        state = (name, store._namespace if store else clock, member.policy.shape)
        if member in seen or (name and state in seen):
            raise ValueError(f"AllOf was given the state of {member!r} twice")
        seen.update((member, state))
    for member, placement in moves:
        member.move(placement)


def hand_to_function(members: Members, function: object) -> None:
    frame = caller()
    for _, member in members:
        # Moving one that is in use would forget what it has spent and who holds its permits.
        if not member.in_use:
            _share(member, partial(name_for_function, frame, function))
            if member.placement.store:
                _share(member, partial(next_name, frame))


def hand_to_client(members: Members, given: Placement) -> None:
    """Clients built at one place in the code keep one budget, however often that code runs."""
    frame, seen = caller(), []
    if given.store and not given.name:
        policies = ", ".join(repr(member.policy) for _, member in members)
        name = name_of_place(frame, policies if len(members) == 1 else f"AllOf({policies})")
        for _, member in members:
            member.move(given._replace(name=name, automatic=True))

    def name_for(policy: str) -> str:
        seen.append(policy)  # An AllOf's members may have the same policy.
        return name_of_place(frame, policy + "'" * (seen.count(policy) - 1))

    for _, member in members:
        if not member.in_use:
            _share(member, name_for)


def hand_to_web(members: Members, name_for: Namer) -> None:
    for _, member in members:
        _share(member, name_for)


def place_of_choices(given: Placement, name_for: Namer, source: object) -> Placement:
    """Where the limits that a web limit's callable returns will live."""
    name = given.name or name_for(f"limit={getattr(source, '__name__', 'callable')}")
    return given._replace(name=name, automatic=given.name is None).checked()


def as_choice(members: Members, place: Placement) -> Members:
    """The same policies on the state of `place`. Members that the user named keep their own."""
    chosen = []
    for (label, member), name in zip(members, _names(place.name, members), strict=True):
        if not member.placement.given_name:
            own = member.placement._replace(name=name, automatic=place.automatic)
            member = Member(member.policy, own.over(place))
        chosen.append((label, member))
    return chosen


def _share(member: Member, name_for: Callable[[str], str | None]) -> None:
    """Share what is private only by default, under the name given for its policy's text."""
    own = member.placement
    if own.name is None and not own.confined and (name := name_for(repr(member.policy))):
        member.move(own._replace(name=name, automatic=True))


def _names(name: str | None, members: Members) -> list[str | None]:
    """A name for each member. Those that algorithm and period tell apart keep `name` itself."""
    shapes = [(label, member.policy.shape) for label, member in members]
    return [
        name and name + (f"/{label}" if label else "") + "'" * shapes[:at].count(shapes[at])
        for at, (label, _) in enumerate(members)
    ]


def _filled_in(member: Member, given: Placement) -> Placement:
    """State that exists is never left."""
    own = member.placement
    filled = own.over(given)
    if member.in_use and filled != own:
        raise ValueError(
            f"{member!r} is in use, so AllOf cannot give it a store or clock: "
            "pass that to the member itself"
        )
    if given.name is None or member.in_use:
        return filled
    # A function may run in some workers only, so it does not rename what a module has declared.
    if own.name is None or (own.automatic and (own.store or is_top_level(caller()))):
        return filled._replace(name=given.name, automatic=False)
    return filled
