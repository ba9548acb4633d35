"""A task board whose users make their own recurring tasks."""
