"""Metrics, selection, votes and the filters' bounds, written against the Array API alone."""
