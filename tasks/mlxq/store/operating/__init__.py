"""What an operator sees and does: lists of jobs, runs, pauses, retries and erasures."""
