"""The pytest plugin, as pytest finds it in a user's project."""

from onceper import App, testing
from tests.test_docs import examples, page_named


def test_the_manuals_test_passes_and_a_run_without_it_loads_nothing(project):
    project.write(examples(page_named("testing")), "test_manual.py")
    project.write(
        """
        import sys

        def test_nothing_of_ours_is_loaded_or_plainly_named():
            assert "onceper" not in sys.modules
            members = vars(sys.modules["pytest_onceper"]).items()
            fixtures = [name for name, member in members if "Fixture" in type(member).__name__]
            assert fixtures == ["onceper_clock", "onceper_receiver", "onceper_mailbox", "onceper_sandbox"]
        """,
        "test_unused.py",
    )
    for file, count in [("test_manual.py", 2), ("test_unused.py", 1)]:
        process = project.python("-m", "pytest", "-q", file)
        assert process.wait() == 0, process.output()
        assert f"{count} passed" in process.output()


def test_sandboxes_share_the_clock(onceper_sandbox, onceper_clock):
    ran, apps = [], [App(zone="UTC"), App(zone="UTC")]
    for app in apps:
        app.cron("@daily", lambda app=app: ran.append(app), name="nightly")
        assert onceper_sandbox(app, at="2026-10-18T23:00Z") is onceper_clock
    onceper_clock.advance("1h")
    for app in apps:
        testing.wait(app)
    assert set(ran) == set(apps)
