"""A project: many harnesses, fuzzed as one campaign. Each is an instance of the output folder."""
