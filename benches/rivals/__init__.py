"""Whole ways to stream from a Python worker to a Python host, each with both of its ends.

A module's `serve(folder)` is its worker, and `host(folder)` gives that worker's pid and a `Read`.
"""
