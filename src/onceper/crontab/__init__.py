"""Running a crontab file: reading it, naming its lines, and running their commands as crons."""
