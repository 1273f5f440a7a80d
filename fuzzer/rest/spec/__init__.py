"""Reading an OpenAPI description."""
