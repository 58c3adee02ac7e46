"""Assigns records to teachers, and builds each teacher's prompt."""
