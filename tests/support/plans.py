"""Make plans for a `site-packages`, and add small wheels to one."""

import sys

import pytest

from ortbundle.config.settings import Settings
from ortbundle.diagnostics.findings import Fault
from ortbundle.env.environment import Environment
from ortbundle.env.target import Target
from ortbundle.plan.checks.wanted_gpus import WantedGpus
from ortbundle.plan.layouts import Layout
from ortbundle.plan.planner import make_plan
from support import stand_ins


def plan_of(*sites, collected=(), **settings):
    """`collected` are the app's other binaries, which lie in the first site."""
    places = {path.relative_to(sites[0]).as_posix(): path for path in collected}
    return make_plan(
        Environment.of(sites), Settings().updated(settings, "the test"), Layout(places)
    )


def refusal(*sites, **options):
    with pytest.raises(Fault) as caught:
        plan_of(*sites, **options)
    (error,) = (finding for finding in caught.value.findings if finding.severity == "error")
    return error


def by_name(plan):
    return {file.name: file for file in plan.files}


def wheel(site, name, version, *paths, **options):
    """Install a wheel of stand-ins, and return their files."""
    files = [stand_ins.library(site / path, **options) for path in paths]
    stand_ins.record(site, name, version, files)
    return files


def target(os="linux", python=sys.version_info[:2]):
    return Target(os, "x86_64", python)


def wanted(gpus=(), driver="", os="linux", python=sys.version_info[:2]):
    return WantedGpus.parse(target(os, python), gpus, driver)
