"""The coverage-guided engine. Private."""
