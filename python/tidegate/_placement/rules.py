"""Which budget a limit gets, by how it is declared and what it is handed to."""

from typing import Any

from .._base.frames import caller, is_top_level, written_as
from .._base.lazy import load
from .._stores.migrations import names_1
from .._stores.migrations.names_1 import FormerNamer
from .members import Member, Members, Placement
from .modules import module_name
from .names import Site, is_in_view, site_at_start_up, site_in_function

_decorated: set[object] = set()


def declare(members: Members) -> None:
    """For a limiter that the user's code has just made."""
    if not (unsettled := [it for it in members if _may_share(it[1]) or _lacks_former_name(it[1])]):
        return
    frame = caller()
    for label, member in unsettled:
        former = names_1.of_limiter(frame, member.placement.store is not None)
        _note_former_names([(label, member)], former)
        if _may_share(member):
            site = site_at_start_up(frame, former)
            if member.placement.store and not site:
                site = site_in_function(frame, former, numbered=True)
            if site:
                _name([(label, member)], site)
                member.made_in = None if is_top_level(frame) else frame.f_code


def combine(members: Members, given: Placement) -> None:
    """For an `AllOf`, or a middleware's rule: members take from `given` what they lack."""
    moves = [
        (member, _filled_in(member, given._replace(name=name)))
        for (_, member), name in zip(members, _names(given.name, members), strict=True)
    ]
    seen: set[object] = set()
    for member, to in moves:
        state = (to.name, to.store._namespace if to.store else to.clock, member.policy.shape)
        if member in seen or (to.name and state in seen):
            raise ValueError(f"AllOf was given the state of {member!r} twice")
        seen.update((member, state))
    for member, placement in moves:
        member.move(placement)


def hand_to_decorator(members: Members, key: object) -> None:
    """Before it is put on any function, so that one which is put on several has its own name."""
    frame, unknown = caller(), names_1.at(None, "")
    if any(_may_share(member) for _, member in members):
        site = site_at_start_up(frame, unknown)
        if not site and is_in_view(frame):
            site = site_in_function(frame, unknown, numbered=False)
        if site:
            _name(members, _keyed(site, key))


def hand_to_function(members: Members, function: Any, key: object) -> None:
    """A factory's first function is its workers' too. Later ones, as for each client, are not."""
    frame, written = caller(), written_as(function)
    place = (written, frame.f_code, frame.f_lasti, *(it.policy.shape for _, it in members))
    is_first = written is not None and place not in _decorated
    _decorated.add(place)
    for label, member in members:
        former = names_1.of_function(frame, function, member.placement.store is not None)
        _note_former_names([(label, member)], former)
        if _may_share(member) and (is_first or member.placement.store):
            site = site_in_function(frame, former, numbered=True)
            if written and is_first:
                module = module_name(load("inspect").unwrap(function).__globals__)
                name = function.__qualname__.replace(".<locals>", "")
                site = site._replace(name=f"{module}:{name}")
            _name([(label, member)], _keyed(site, key))
        member.made_in = None


def hand_to_client(members: Members, given: Placement) -> None:
    """Clients built at one place in the code keep one budget, however often that code runs."""
    frame = caller()
    policies = [repr(it.policy) for _, it in members] if given.store else None
    former = names_1.of_client(frame, policies)
    _note_former_names(members, former)
    own = [
        (label, it)
        for label, it in members
        if _may_share(it) or it.made_in is frame.f_code or (given.store and not given.name)
    ]
    at_top = site_at_start_up(frame, former) if is_top_level(frame) else None
    if own:
        _name(own, at_top or site_in_function(frame, former, numbered=False), again=True)
    for _, member in members:
        member.made_in = None


def hand_to_web(members: Members, site: Site, key: object) -> None:
    _note_former_names(members, site.former)
    _name(members, _keyed(site, key))
    for _, member in members:
        member.made_in = None


def place_of_choices(given: Placement, site: Site, source: object, key: object) -> Placement:
    """Where the limits that a web limit's callable returns will live."""
    if given.name:
        return given.checked()
    chooser = getattr(source, "__name__", "callable")
    name = _keyed(site.within(chooser), key).next_name("")
    former = site.former(f"limit={chooser}")
    return given._replace(name=name, automatic=True, former=former).checked()


def as_choice(members: Members, place: Placement) -> Members:
    """The same policies on the state of `place`. Members that the user named keep their own."""
    chosen = []
    names = zip(_names(place.name, members), _names(place.former, members), strict=True)
    for (label, member), (name, former) in zip(members, names, strict=True):
        if not member.placement.given_name:
            own = member.placement._replace(name=name, automatic=place.automatic, former=former)
            member = Member(member.policy, own.over(place), member.notes)
        chosen.append((label, member))
    return chosen


def _may_share(member: Member) -> bool:
    """Whether it is private only by default."""
    return member.placement.name is None and not member.placement.confined


def _name(members: Members, site: Site, *, again: bool = False) -> None:
    for (_, member), name in zip(members, _names(site.name, members), strict=True):
        if name and (again or _may_share(member)):
            name = site._replace(name=name).next_name(member.policy.shape)
            member.move(member.placement._replace(name=name, automatic=True))


def _note_former_names(members: Members, name_for: FormerNamer) -> None:
    for _, member in members:
        if _lacks_former_name(member):
            member.move(member.placement._replace(former=name_for(repr(member.policy))))


def _lacks_former_name(member: Member) -> bool:
    own = member.placement
    return not (own.former or own.given_name or own.confined)


def _keyed(site: Site, key: object) -> Site:
    """Limits that are stacked on one route or function mostly differ in their keys."""
    source = getattr(key, "dependency", key)
    text = "".join(key.lower().split()) if isinstance(key, str) else getattr(source, "__name__", "")
    return site._replace(name=f"{site.name} by {text}") if text else site


def _names(name: str | None, members: Members) -> list[str | None]:
    """A name for each member. Those that algorithm and period tell apart keep `name` itself."""
    shapes = [(label, member.policy.shape) for label, member in members]
    return [
        name and name + (f"/{label}" if label else "") + "'" * shapes[:at].count(shapes[at])
        for at, (label, _) in enumerate(members)
    ]


def _filled_in(member: Member, given: Placement) -> Placement:
    own = member.placement
    filled = own.over(given)
    if member.budget and filled != own:
        raise ValueError(
            f"{member!r} is in use, so AllOf cannot give it a store or clock: "
            "pass that to the member itself"
        )
    # A function may run in some workers only, so it does not rename what a module has declared.
    is_free = own.automatic and (own.store or member.made_in or is_top_level(caller()))
    if given.name and (own.name is None or is_free):
        return filled._replace(name=given.name, automatic=False, former=None)
    return filled
