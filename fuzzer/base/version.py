"""The release. It is here so that no layer has to import the top of the package."""

__version__ = "0.1.0"
