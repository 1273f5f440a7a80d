"""Asking for a library's first harness or a wider one, and for a review of its crashes."""
