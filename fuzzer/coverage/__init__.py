"""Coverage by source line: what a campaign has left uncovered and why, and the lines of a patch."""
