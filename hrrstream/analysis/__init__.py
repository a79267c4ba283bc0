"""Answers from captures. Internal."""
