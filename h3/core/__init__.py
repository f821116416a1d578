"""What every part shares: sizes, the time line, the packed sequence, noise schedules and paths."""
