"""What the commands tell someone who has not read the manual."""

from dataclasses import replace

from ortbundle.cli import main
from ortbundle.cli.verify import describe_smoke_result
from ortbundle.diagnostics.findings import Findings
from ortbundle.verify import Verdict


def test_commands_are_listed_if_none_is_given(capsys):
    assert main([]) == 2
    assert "make archives or an installer" in capsys.readouterr().err


def test_smoke_test_is_offered_on_the_system_where_it_can_run():
    here = Verdict(Findings(()))
    other = "linux" if here.target.is_windows else "windows"
    elsewhere = replace(here, target=replace(here.target, os=other))
    assert describe_smoke_result(here).endswith("; --smoke=ARGS runs it")
    assert f"on {other.title()}, verify --smoke=ARGS" in describe_smoke_result(elsewhere)
