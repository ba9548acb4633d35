"""What a job is, and the rules for what becomes of it. Nothing here touches a database, a clock or a thread."""
