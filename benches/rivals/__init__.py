"""Whole ways to stream replies from a Python worker to a Python host, each with both of its ends.

A way is a module here. Its `serve(folder)` is the worker, and its `host(folder)` is a context
manager that starts that worker and gives a `Reader` of it.
"""
