"""The two databases, and the connections that users lend."""
