"""Stateful fuzzing of REST APIs from an OpenAPI description. Private; `fuzzer rest` is the interface."""
