"""A campaign's HTML report. Private."""
