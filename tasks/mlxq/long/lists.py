"""Joins the lists that the parts of a text gave, without what their overlap has repeated."""

import json

from mlxq.long.support import Said


def made_up(lists: list[Said]) -> list[Said]:
    """Return the lists that have no item in their part's text, if others are copied from theirs.

    A small model rarely leaves a list empty. Where no list is copied, the items are its own words.
    """
    found = {said: [item.is_in_text for item in said.items] for said in lists}
    is_copied = any(map(all, found.values()))
    return [said for said, items in found.items() if is_copied and not any(items)]


def each_once(lists: list[Said]) -> list[Said]:
    """Return each choice where it first comes, from the part that supports it best.

    Choices are compared exactly, since "card" and "card lost" may cite the same words.
    """
    items: dict[str, Said] = {}
    for item in (item for said in lists for item in said.items):
        key = json.dumps(item.value, sort_keys=True)
        items[key] = max(items.get(key, item), item, key=lambda each: each.support)
    return list(items.values())


def joined(lists: list[Said], are_unique: bool) -> list[Said]:
    """An item that the text itself has twice stays twice, unless the items must be unique."""
    items: list[Said] = []
    seen: set[str] = set()
    before: dict[Said, int] = {}
    """The items of the part before, with their places in `items`."""
    for said in lists:
        own = said.items
        twins, before = _twins(own, before), {}
        for item in own:
            if (place := twins.get(item)) is not None:
                # The end of a part may have cut the item off.
                items[place] = max(items[place], item, key=lambda each: each.support[0])
                before[item] = place
            elif item.spelling not in seen or (item.anchor and not are_unique):
                before[item] = len(items)
                items.append(item)
                seen.add(item.spelling)
    # An item that was cut off may have been replaced by one that the list has already.
    return list({item.spelling: item for item in items}.values()) if are_unique else items


def _twins(items: list[Said], before: dict[Said, int]) -> dict[Said, int]:
    """Pair the items in the overlap with the earlier part's, by value and then by place."""
    twins: dict[Said, int] = {}
    if not before:
        return twins
    overlap_end = next(iter(before)).part.end
    shared = [(item, at) for item in items if (at := item.anchor) and at.start < overlap_end]
    free = {other: (other.spelling, other.anchor) for other in reversed(before)}
    for is_exact in (True, False):
        for item, at in shared:
            # One word may be there by chance, so an item that is equal must be there whole.
            if is_exact and any(each.start >= overlap_end for each in item.citations):
                continue
            own = item.spelling
            found = (
                other
                for other, (spelling, there) in free.items()
                if (
                    spelling == own
                    if is_exact
                    else there and there.start < at.end and at.start < there.end
                )
            )
            if item not in twins and (twin := next(found, None)):
                twins[item] = before[twin]
                del free[twin]
    return twins
