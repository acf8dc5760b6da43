"""Record which app uses which GPU pack, so that no app deletes a pack that another one needs.

Apps share a place when they have the same name and no `app-id`, or under one `ORTBUNDLE_GPU_DIR`.
So an app leaves a small file there, a claim, for each pack that it installs or uses.
"""

import contextlib
import json
import os
import sys
import zlib
from collections.abc import Container
from typing import NamedTuple

from ortbundle._app.common import store, stored
from ortbundle._app.common.manifest import Manifest

_PREFIX, _MAX_BYTES = ".claim-", 1 << 18
#: In place of an app's key. The pack was there before any claim, and its users are not known.
_UNKNOWN = "unknown"


class Claimant(NamedTuple):
    app_id: str
    data_folder: str
    #: The app's contents folder, or its program if that is a single file.
    location: str


class Claims:
    """The claims in all places, as one app sees them."""

    def __init__(self, manifest: Manifest, root: str) -> None:
        # A one-file program unpacks itself into a new folder at each start.
        is_one_file = os.path.basename(root).startswith("_MEI")
        location = os.path.abspath(sys.executable if is_one_file else root)
        self._app = Claimant(store.get_app_id(manifest), manifest.data_folder, location)
        self._key = f"{zlib.crc32(json.dumps(self._app).encode()):08x}"
        #: Whether a project's name went into `data_folder`. Many apps are just called `main`.
        self._is_named = bool(manifest.app)

    def add(self, place: str, pack_id: str) -> bool:
        """Claim a pack, and say whether the claim is new. A read-only place gets no claim."""
        if os.path.exists(path := _get_claim_path(place, pack_id, self._key)):
            return False
        earlier = _read_claims(place).get(pack_id, {})
        was_installed = os.path.isdir(store.join_path(place, pack_id))
        try:
            os.makedirs(place, exist_ok=True)
            if was_installed and not earlier and not self._is_private():
                _write_claim(_get_claim_path(place, pack_id, _UNKNOWN), None)
            _write_claim(path, self._app)
            for key, claimant in earlier.items():
                if self._has_moved(claimant):
                    os.unlink(_get_claim_path(place, pack_id, key))
        except OSError:
            return False
        return True

    def find_exclusive(self, place: str) -> set[str]:
        """Return the ids of the packs in a place that are known to be this app's alone."""
        claims = _read_claims(place)
        exclusive = set(store.list_ids(place)) - set(claims) if self._is_private() else set()
        for pack_id, claimants in claims.items():
            if all(map(self._is_own, claimants.values())):
                exclusive.add(pack_id)
        return exclusive

    def find_removable(self, place: str, listed: set[str]) -> set[str]:
        """Return what the user's `remove` may delete. `listed` are the ids in the manifest."""
        removable = self.find_exclusive(place) | listed
        for pack_id, claimants in _read_claims(place).items():
            others = [c for c in claimants.values() if c and not self._is_own(c)]
            if not all(map(self._has_moved, others)):
                removable.discard(pack_id)
            elif any(map(self._is_own, claimants.values())):
                removable.add(pack_id)
        return removable

    def release(self, place: str, keep: Container[str] = ()) -> None:
        """Give up this app's claims but for `keep`, so that a pack's last user can delete it.

        The last claim on a pack stays for as long as the pack does, or nobody could remove it.
        """
        present = store.list_ids(place)
        for pack_id, claimants in _read_claims(place).items():
            own = [key for key, claimant in claimants.items() if self._is_own(claimant)]
            is_last = claimants.keys() <= {*own, _UNKNOWN}
            if pack_id in keep or (is_last and pack_id in present):
                continue
            for key in claimants if is_last else own:
                with contextlib.suppress(OSError):
                    os.unlink(_get_claim_path(place, pack_id, key))

    def _is_private(self) -> bool:
        """Say whether the user's places are named after this app, and so have no other's packs."""
        return self._is_named and not os.environ.get(store.VARIABLE)

    def _is_own(self, claimant: Claimant | None) -> bool:
        """Say whether a claim is from this app, or from a version that it has replaced."""
        if claimant is None:
            return False
        if claimant.app_id and self._app.app_id:
            return claimant.app_id == self._app.app_id
        if self._is_named and self._has_moved(claimant):
            return True
        return (claimant.data_folder, claimant.location) == self._app[1:]

    def _has_moved(self, claimant: Claimant | None) -> bool:
        """Say whether a claim is from an app of this name that is no longer where it was."""
        if claimant is None or claimant.app_id not in ("", self._app.app_id):
            return False
        has_same_name = claimant.data_folder == self._app.data_folder
        return has_same_name and not os.path.exists(claimant.location)


def _get_claim_path(place: str, pack_id: str, key: str) -> str:
    return store.join_path(place, f"{_PREFIX}{pack_id}.{key}")


def _write_claim(path: str, claimant: Claimant | None) -> None:
    with open(path, "w", encoding="ascii") as file:
        json.dump(claimant and claimant._asdict(), file)


def _read_claims(place: str) -> dict[str, dict[str, Claimant | None]]:
    """Return the claimants of each pack, by their keys. One that cannot be read is None."""
    claims: dict[str, dict[str, Claimant | None]] = {}
    for name in stored.list_folder(place):
        if name.startswith(_PREFIX):
            pack_id, _, key = name.removeprefix(_PREFIX).rpartition(".")
            try:
                content = stored.read_bytes(store.join_path(place, name), _MAX_BYTES)
                claimant = stored.parse_record(Claimant, json.loads(content))
            except (OSError, *stored.DAMAGED):
                claimant = None
            claims.setdefault(pack_id, {})[key] = claimant
    return claims
