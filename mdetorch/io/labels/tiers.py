"""Selection of a label file's tiers, layers or sheets with `data.tier`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.text import fold_case, format_list, quote_text


@dataclass
class Tier[Item]:
    """A named list of items. Only tiers with `is_candidate` are selected by default or by `data.tier=all`."""

    name: str
    items: list[Item]
    is_candidate: bool


def select_tier_items[Item](
    path: Path, tiers: Sequence[Tier[Item]], selector: str | None, noun: str = "tiers", allow_all: bool = True
) -> list[Item]:
    """Return the items of the tier that `selector`, the value of `data.tier`, identifies by name or one-based number.

    None selects the only candidate, and "all" concatenates all candidates if `allow_all` is set. An ambiguous or
    unknown selection raises a `UserError` that lists the tiers, which it calls `noun`.
    """
    selected = [tier for tier in tiers if tier.is_candidate]
    if selector is not None:
        key = fold_case(str(selector))
        name_matches = [tier for tier in tiers if fold_case(tier.name.strip()) == key]
        if key == "all" and allow_all and not name_matches:
            return [item for tier in selected for item in tier.items]
        selected = name_matches or [tier for number, tier in enumerate(tiers, 1) if str(number) == key]

    is_unknown = selector is not None and bool(tiers) and not selected
    if is_unknown or len(selected) > 1:
        names = format_list([f"{number} {quote_text(tier.name)}" for number, tier in enumerate(tiers, 1)])
        all_hint = ", or merge them with data.tier=all" if allow_all else ""
        raise UserError(f"{path} has the {noun} {names}. Select one by name or number with data.tier{all_hint}.")
    return selected[0].items if selected else []
