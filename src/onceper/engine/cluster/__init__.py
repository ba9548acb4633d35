"""What replicas do about each other: leases, the leader, and the chores that keep the database in order."""
