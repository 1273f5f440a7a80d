"""What we ask a model for, and how each answer is validated. One subpackage a task. Private."""
