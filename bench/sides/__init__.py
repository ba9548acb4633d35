"""Each contender's side of each measurement. `python -m bench.sides SIDE.FUNCTION ARGUMENTS` prints one result."""

from email.message import EmailMessage

BACKLOG = 100_000
SINGLES = 5000
PINGS = 510
WARM_UP = 10  # pings that open connections, and are not counted
PING_GAP = 0.01
REQUESTS = 20_000
EMAILS = 3000
IN_FLIGHT = 100
COMMITS = 101


def letter(number):
    """Each sender builds its messages while it is timed, as a handler would."""
    message = EmailMessage()
    message["From"], message["To"] = "Shop <shop@example.com>", f"customer-{number}@example.com"
    message["Subject"] = f"Your order {number}"
    message.set_content("Thank you for your order.\n" * 40)
    return message
