from tests import released

collect_ignore = [] if released.in_history() else ["test_upgrading.py"]
