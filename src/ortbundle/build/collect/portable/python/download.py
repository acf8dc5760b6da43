"""Install a package of conda-forge into a folder. This is run as a script, in its own process.

py-rattler can crash as the interpreter exits. So the answer is a file, and not the exit status.
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

import rattler
from rattler.exceptions import GatewayError

#: Some builds of SQLite link ICU, which has 30 MB and needs a new libstdc++.
_WITHOUT_ICU = "icu <0.0a0"


async def install(request: dict[str, Any]) -> None:
    # These are the files that all rattler's tools share, and pixi's own.
    config = rattler.Config.load_from_default_locations("pixi")
    client = rattler.Client.from_config(config, timeout=request["timeout"])
    from_cache = rattler.Gateway(
        default_config=rattler.SourceConfig(cache_action="force-cache-only"), client=client
    )
    if request["offline"]:
        records = await solve(request, from_cache)
    else:
        try:
            records = await solve(request, rattler.Gateway.from_config(config, client=client))
        except GatewayError as unreachable:
            try:
                records = await solve(request, from_cache)
            except Exception:
                raise unreachable from None
    await rattler.install(
        records,
        request["folder"],
        platform=rattler.Subdir(request["subdir"]),
        alternative_target_prefix=request["prefix"],
        execute_link_scripts=False,
        show_progress=False,
        client=client,
        config=config,
    )


async def solve(request: dict[str, Any], gateway: rattler.Gateway) -> list[rattler.RepoDataRecord]:
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in request["system"].items()
    ]
    return await rattler.solve(
        [request["channel"]],
        [request["spec"]],
        gateway=gateway,
        platforms=[request["subdir"], "noarch"],
        virtual_packages=system,
        constraints=[_WITHOUT_ICU],
    )


def main() -> None:
    request, answer = json.load(sys.stdin), {}
    try:
        asyncio.run(install(request))
    except Exception as error:
        answer = {"error": type(error).__name__, "message": str(error)}
    Path(request["answer"]).write_text(json.dumps(answer), "ascii")
    os._exit(0)


if __name__ == "__main__":
    main()
