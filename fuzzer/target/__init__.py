"""Running one program and reading its coverage. The only package that calls the C core. Private."""
