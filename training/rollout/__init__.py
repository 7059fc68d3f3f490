"""The `native` engine, and the worker that runs it."""
