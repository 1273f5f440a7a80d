"""The formats of a campaign's output folder. Private."""
