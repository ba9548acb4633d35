import sys

collect_ignore = ["test_django_tasks.py"] if sys.version_info < (3, 12) else []  # Django 6 needs 3.12
