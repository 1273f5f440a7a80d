"""Confirming, grouping and reporting what a campaign found. Private."""
