"""Checking that a compiler's hardening protects the code it emits. Private; see docs/hardening.md."""
