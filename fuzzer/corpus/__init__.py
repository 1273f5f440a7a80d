"""Folders of inputs, dictionaries, `cmin` and `showmap`. Private."""
