"""What an operator can see and do. The command, the API and the pages come in by `door.py`."""
