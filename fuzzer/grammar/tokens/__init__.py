"""Grammars that have a lexer. An input is derived as tokens, then written so that it lexes back to them."""
