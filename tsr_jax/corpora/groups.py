"""Groups of things that are linked to each other, directly or through others."""

from collections.abc import Iterable


def group_leaders(links: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each name in the links, the least name of its group."""
    parents: dict[str, str] = {}

    def leader(name: str) -> str:
        while parents.setdefault(name, name) != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    for link in links:
        least, other = sorted(map(leader, link))
        parents[other] = least
    return {name: leader(name) for name in parents}
