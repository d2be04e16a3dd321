"""Picks a method for each job, builds its index, and runs it in blocks within the memory budget.

`index.Index` is the way in. Every method answers `search(queries, k, bound)` with the k smallest
(key, row) within the bound, so each can stand in for any other, or wrap one.
"""
