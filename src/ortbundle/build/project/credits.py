"""Read who wrote a project and under which licence, from `[project]` or from its wheel."""

from email.utils import getaddresses
from typing import Any, NamedTuple

from ortbundle.env.source import Wheel

#: A longer value is the licence's whole text, and not its name.
_LONGEST_LICENCE_NAME = 100


class Credits(NamedTuple):
    #: The authors' names, with commas between them.
    author: str = ""
    #: The first address that an author has.
    email: str = ""
    licence: str = ""

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> "Credits":
        """A value of the wrong type is passed over, since no build depends on these."""
        people = _select(table.get("authors") or table.get("maintainers"), dict)
        names, emails = (_select([p.get(key) for p in people], str) for key in ("name", "email"))
        licence = table.get("license")
        texts = _select([licence.get("text") if isinstance(licence, dict) else licence], str)
        return cls._from_lists(names, emails, texts, _select(table.get("classifiers"), str))

    @classmethod
    def from_wheel(cls, wheel: Wheel) -> "Credits":
        role = (
            "Author" if wheel.metadata("Author") + wheel.metadata("Author-email") else "Maintainer"
        )
        addresses = getaddresses(wheel.metadata(f"{role}-email"))
        return cls._from_lists(
            [*(name for name, _ in addresses if name), *wheel.metadata(role)],
            [address for _, address in addresses if address],
            wheel.metadata("License-Expression") + wheel.metadata("License"),
            wheel.metadata("Classifier"),
        )

    @classmethod
    def _from_lists(
        cls, names: list[str], emails: list[str], licences: list[str], classifiers: list[str]
    ) -> "Credits":
        texts = (text.strip() for text in licences)
        named = [text for text in texts if "\n" not in text and len(text) <= _LONGEST_LICENCE_NAME]
        named += [row.rpartition(":: ")[2] for row in classifiers if row.startswith("License ::")]
        return cls(", ".join(names), next(iter(emails), ""), next(iter(named), ""))

    def with_defaults(self, other: "Credits") -> "Credits":
        return Credits(*(own or default for own, default in zip(self, other, strict=True)))


def _select(values: object, kind: type) -> list[Any]:
    return [v for v in values if v and isinstance(v, kind)] if isinstance(values, list) else []
