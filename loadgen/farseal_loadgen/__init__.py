"""An open-loop load generator: schedules, expected replies, accounting and plots over a native loop."""
