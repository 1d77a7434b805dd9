"""The one rule for telling which classes of two lists are the same. The rule for images is in `odtk.images`."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from odtk.spec import Category

_SEPARATORS = re.compile(r"[\s_-]+")


def _without_case(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _without_separators(name: str) -> str:
    """DOTA's files cannot hold a space, so "tennis court" comes back as "tennis-court". "C++" and "C" stay apart."""
    return _SEPARATORS.sub("", _without_case(name)) or name


def match_names(wanted: Sequence[str], known: Sequence[str]) -> list[int | None]:
    """For each wanted class name, the index of the known name that means the same, or None.

    Equal names match first. The rest may differ in letter case and Unicode form, and then in spaces, hyphens and
    underscores, but only where that pairs one name with one name: two classes are never merged.
    """
    first_index: dict[str, int] = {}
    for index, name in enumerate(known):
        first_index.setdefault(name, index)
    matches = {name: first_index[name] for name in wanted if name in first_index}
    normalisers: tuple[Callable[[str], str], ...] = (_without_case, _without_separators)
    for normalise in normalisers:
        unmatched = {name: normalise(name) for name in wanted if name not in matches}
        taken, rivals = set(matches.values()), Counter(unmatched.values())
        free = defaultdict(list)
        for name, index in first_index.items():
            if unmatched and index not in taken:
                free[normalise(name)].append(index)
        matches |= {name: free[key][0] for name, key in unmatched.items() if rivals[key] == len(free[key]) == 1}
    return [matches.get(name) for name in wanted]


def are_nameless(categories: Sequence[Category]) -> bool:
    """Whether the classes have only numbers, as in NVIDIA's checkpoints and YOLO labels without a list of names."""
    return all(each.name == str(each.id) for each in categories)


def match_categories(wanted: Sequence[Category], known: Sequence[Category]) -> list[int | None]:
    """For each wanted category, the index of the known one that means the same, or None.

    Names decide, by `match_names`, because equal ids may be coincidence. Ids count only where one side has no names,
    and to choose among known categories that share a name.
    """
    identical = {each: index for index, each in enumerate(known)}
    by_name = match_names([each.name for each in wanted], [each.name for each in known])
    matches = [identical.get(each, index) for each, index in zip(wanted, by_name, strict=True)]
    # Digits or dice have names that are numbers, and then those decide.
    if (are_nameless(wanted) or are_nameless(known)) and None in matches:
        by_id = {each.id: index for index, each in enumerate(known)}
        if not all(each.name.isdecimal() for each in (*wanted, *known)):
            return [by_id.get(each.id) for each in wanted]
    return matches
